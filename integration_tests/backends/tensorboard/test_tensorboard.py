"""A real TensorBoard server, with each of its loaders."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import requests

from integration_tests.servers import eventually, tensorboard_server
from tests.support import COMMAND, awkward, closing, curves_of, rows, save, spelled

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("fast", [True, False], ids=["rust", "python"])
def test_a_running_server_shows_what_watch_adds_even_after_a_torn_write(fast):
    Path("board").mkdir()
    log = awkward()

    def shows_the_log():
        for name, points in curves_of(log).items():
            reply = requests.get(f"{url}/data/plugin/scalars/scalars", {"run": "out", "tag": name}, timeout=10)
            shown = reply.ok and spelled((step, np.float32(value)) for _, step, value in reply.json())
            if shown != spelled((step, np.float32(value)) for step, value in points):
                return False
        return True

    def tear_between_two_writes():
        """The watch stands still meanwhile. Bytes that came during a write of its own would pass for that write's."""
        watch.send_signal(signal.SIGSTOP)
        os.waitpid(watch.pid, os.WUNTRACED)
        is_idle = '"writing": false' in Path("board/out/trainer-sync.json").read_text()
        if is_idle:
            [file] = Path("board/out").glob("*tfevents*")
            with file.open("ab") as stream:
                stream.write(file.read_bytes()[:20])
        watch.send_signal(signal.SIGCONT)
        return is_idle

    command = [*COMMAND, "push", "out", "--to", "tensorboard:board", "--watch", "--interval", "0.1"]
    with (
        tensorboard_server("board", fast) as url,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch,
    ):
        try:
            save("out/checkpoint-100", log, max_steps=200)
            eventually(shows_the_log)
            log += rows(110, first=101)
            save("out/checkpoint-110", log, max_steps=200)
            eventually(shows_the_log)

            eventually(tear_between_two_writes)
            log += [*rows(120, first=111), closing(120)]
            save("out", log, max_steps=200)
            eventually(shows_the_log)
        finally:
            watch.send_signal(signal.SIGINT)
        assert ("1 created." in watch.stdout.read(), watch.wait()) == (True, 130)

        layout = requests.get(f"{url}/data/plugin/custom_scalars/layout", timeout=10).json()
        [chart] = layout["category"][0]["chart"]
        matched = [
            tag
            for pattern in chart["multiline"]["tag"]
            for tag in requests.get(
                f"{url}/data/plugin/custom_scalars/scalars", {"run": "out", "tag": pattern}, timeout=10
            ).json()["tag_to_events"]
        ]
        assert matched == ["train/loss", "eval/loss"]
        experiment = requests.post(f"{url}/data/plugin/hparams/experiment", json={}, timeout=10).json()
        assert [column["name"] for column in experiment["hparamInfos"]] == ["max_steps"]
        text = requests.get(f"{url}/data/plugin/text/text", {"run": "out", "tag": "params/text_summary"}, timeout=10)
        assert "max_steps" in text.json()[0]["text"]
