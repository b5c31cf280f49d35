"""`verify` against a point that somebody has changed behind the manifest's back."""

import json
import sqlite3
import struct
from contextlib import closing

import pytest

import trainer_sync
from tests.support import cli, rows, save

TRUE, FALSE = 1 / 52, 1 / 52 + 1e-9


def in_tensorboard(tracker):
    from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

    [file] = tracker.folder.rglob("*tfevents*")
    data, at = bytearray(file.read_bytes().replace(struct.pack("<d", TRUE), struct.pack("<d", FALSE))), 0
    while at < len(data):
        end = at + 12 + struct.unpack_from("<Q", data, at)[0]
        struct.pack_into("<I", data, end, masked_crc32c(bytes(data[at + 12 : end])))
        at = end + 4
    file.write_bytes(data)


def in_sqlite(tracker):
    with closing(sqlite3.connect(tracker.uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE metrics SET value = ? WHERE key = 'train/loss' AND step = 50", [FALSE])


def in_wandb(tracker):
    [run] = tracker.server.runs.values()
    for at, row in enumerate(run.rows()):
        if row.get("train/loss") == TRUE:
            run.write("wandb-history.jsonl", at, [json.dumps(row | {"train/loss": FALSE})])


@pytest.mark.parametrize("meddle", [in_tensorboard, in_sqlite, in_wandb])
def test_one_value_off_by_a_billionth_in_the_middle_of_a_curve_is_found(meddle, new_tracker):
    tracker = new_tracker(meddle.__name__.removeprefix("in_"))
    trainer_sync.push(save("out", rows(100)), tracker.to)
    meddle(tracker)
    result = cli("verify", "out", "--to", tracker.to)
    assert (result.returncode, "different  out" in result.stdout) == (1, True)
    assert "train/loss: 1 different point, at step 50 (0.0192307" in result.stdout
