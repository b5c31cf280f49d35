"""Our reader of `.wandb` files, on a file that the real SDK wrote."""

import io
import shutil
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import trainer_sync
from tests.support import ROOT, curves_in
from trainer_sync.backends.wandb.offline import framing

[REAL] = (ROOT / "tests/data/live/diverged/wandb").rglob("*.wandb")
DATA = REAL.read_bytes()


def test_our_framing_is_byte_for_byte_the_sdks():
    files = [file.read_bytes() for file in (ROOT / "tests/data").rglob("*.wandb")]
    assert max(map(len, files)) > 2 * 32768
    for data in files:
        assert b"".join(framing.framed(framing.payloads(io.BytesIO(data))))[7:] == data[7:]


@given(st.lists(st.integers(0, 70_000) | st.integers(32_740, 32_770), max_size=5))
def test_records_of_any_size_survive_the_edges_of_blocks(sizes):
    records = [bytes([at + 1]) * size for at, size in enumerate(sizes)]
    assert list(framing.payloads(io.BytesIO(b"".join(framing.framed(records))))) == records


@settings(max_examples=150)
@given(st.integers(0, len(DATA) - 1).filter(lambda at: at != 6), st.integers(0, 255))
def test_a_file_cut_or_damaged_anywhere_gives_a_correct_prefix_and_a_note(at, flip):
    Path("run-x.wandb").write_bytes(DATA[:at] + (bytes([DATA[at] ^ flip]) + DATA[at + 1 :] if flip else b""))
    [run], [whole] = trainer_sync.read("run-x.wandb"), trainer_sync.read(REAL)
    assert all(points == curves_in(whole)[name][: len(points)] for name, points in curves_in(run).items())
    assert "run-x.wandb" in run.notes[0]
    assert len(run.history) >= len(whole.history) - 2 or at < len(DATA) - 500


def test_a_copied_folder_adds_no_row():
    for name in ("run-20260101_000000-x", "run-20260101_000000-x copy"):
        shutil.copytree(REAL.parent, f"wandb/{name}")
    [run] = trainer_sync.read("./wandb")
    assert curves_in(run) == curves_in(trainer_sync.read(REAL)[0])
