"""File systems that are really full or read-only, mounted where only the test's own processes see them."""

import json
import lzma
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing as closed
from pathlib import Path

import pytest

from tests.support import COMMAND, ROOT, curves_of, rows, save

pytestmark = pytest.mark.slow


def with_own_mounts(script, *arguments):
    """Run a shell script in which `push` is the command."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "mount -t tmpfs none ."]).returncode:
        pytest.skip("this machine lets no user mount a file system")
    define = f'push() {{ {shlex.join(COMMAND)} push "$@"; }}\n'
    result = subprocess.run([*unshare, define + script, "sh", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


FILLING = """
mount -t tmpfs -o size=16m none disk
find . -maxdepth 1 -name '*.db' -exec mv {} disk ';'
push start --to "$1" >/dev/null
cat /dev/zero >disk/filler || truncate -s "-$2" disk/filler
push out --to "$1" --json >full.json && exit 1
rm disk/filler
push out --to "$1" --json
cp -a disk/. after
"""


@pytest.mark.parametrize("room", ["0", "20K"])
@pytest.mark.parametrize("kind", ["tensorboard", "sqlite", "wandb-offline", "parquet"])
def test_a_file_system_that_fills_up_is_named_and_the_same_command_finishes_later(kind, room, new_tracker):
    tracker, log = new_tracker(kind), rows(6000)
    save("start", log[:50])
    save("out", log)
    Path("disk").mkdir()
    name = Path(tracker.to).name
    to = f"{tracker.to.removesuffix(name)}disk/{name}"
    [entry] = json.loads(with_own_mounts(FILLING, to, room))["runs"]
    assert "Free some space" in json.loads(Path("full.json").read_text())["runs"][0]["error"]
    Path("after", name).replace(name)
    assert (entry["outcome"], [run.curves for run in tracker.runs()]) == ("extended", [curves_of(log)])


@pytest.mark.parametrize("store", ["mlflow.db", "wal.db", "mlruns"])
def test_an_old_mlflow_store_is_read_from_a_read_only_disk(store):
    old = Path(shutil.copytree(ROOT / "tests/data/releases/mlflow-1.30.1", "old"))
    for name in ("mlflow.db", "wal.db"):
        (old / name).write_bytes(lzma.decompress((old / "mlflow.db.xz").read_bytes()))
    with closed(sqlite3.connect(old / "wal.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    script = 'mount --bind -o ro old old\ntouch old/probe && exit 1\npush "mlflow:old/$1" --to parquet:archive --json'
    runs = json.loads(with_own_mounts(script, store))["runs"]
    assert [(run["name"], run["outcome"], run["sent"]) for run in runs] == [
        ("sweep", "created", 0),
        ("trial", "created", 5),
    ]
