"""training_args.bin is data to us, whatever it names."""

import contextlib
import enum
import io
import os
import pickle
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ROOT
from trainer_sync.backends.trainer.pickles import read_arguments
from trainer_sync.errors import PermanentError
from trainer_sync.storage import place

REAL = (ROOT / "tests/data/live/basic/output/training_args.bin").read_bytes()
with zipfile.ZipFile(io.BytesIO(REAL)) as real:
    [REAL_PICKLE] = [real.read(name) for name in real.namelist() if name.endswith("data.pkl")]


class Schedule(enum.Enum):
    COSINE = "cosine"


def read(data, *, zipped=True):
    if zipped:
        with zipfile.ZipFile("args.bin", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("args/data.pkl", data)
    else:
        Path("args.bin").write_bytes(data)
    return read_arguments(place("args.bin"))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_objects_come_back_as_plain_data(protocol):
    inner = SimpleNamespace(even=True, _cache=1)
    values = {
        "schedule": Schedule.COSINE,
        "inner": inner,
        "path": PurePosixPath("/a/b"),
        "order": OrderedDict(a=(1, 2)),
    }
    assert read(pickle.dumps(SimpleNamespace(rate=1e-5, names={"q"}, _n_gpu=8, **values), protocol)) == {
        "rate": 1e-5,
        "names": ["q"],
        "schedule": "cosine",
        "inner": {"even": True},
        "path": "/a/b",
        "order": {"a": [1, 2]},
    }


def test_the_unzipped_format_of_old_torch_is_read():
    parts = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, SimpleNamespace(seed=7)]
    assert read(b"".join(pickle.dumps(part, 2) for part in parts), zipped=False) == {"seed": 7}


def test_nothing_that_a_pickle_names_is_called_or_imported():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    assert read(pickle.dumps(SimpleNamespace(trap=Trap()), 2)) == {"trap": "sprung"}
    assert read(b"\x80\x02}X\x01\x00\x00\x00acthis\ns\ns.") == {"a": "s"}
    assert not Path("sprung").exists()
    assert "this" not in sys.modules


def test_pickles_that_blow_up_are_refused():
    nested = []
    for _ in range(30):
        nested = [nested] * 10
    endless = []
    endless.append(endless)
    for data in (pickle.dumps({"a": nested}), pickle.dumps({"a": endless}), bytes(50 * 2**20)):
        with pytest.raises(PermanentError, match="past the limit"):
            read(data)


@settings(max_examples=300)
@given(st.booleans(), st.integers(0, len(REAL)), st.binary(max_size=10), st.integers(0, 10))
def test_any_damage_gives_arguments_or_our_error_and_no_side_effect(inside_zip, at, noise, cut):
    whole = REAL_PICKLE if inside_zip else REAL
    with contextlib.suppress(PermanentError):
        assert isinstance(read(whole[:at] + noise + whole[at + cut :], zipped=inside_zip), dict)
    assert [path.name for path in Path().iterdir()] == ["args.bin"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_that_were_saved_as_json_text_are_read(encoding):
    file = Path("training_args.bin")
    file.write_text('\n{\n  "learning_rate": 3e-4,\n  "report_to": []\n}\n', encoding)
    assert read_arguments(place(file)) == {"learning_rate": 0.0003, "report_to": []}
