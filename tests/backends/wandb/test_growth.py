"""Many small pushes of one run to offline W&B folders."""

import shutil
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

import trainer_sync
from tests.support import curves_in, curves_of, notes, outcomes, rows, save
from trainer_sync.backends.wandb import sdk
from trainer_sync.backends.wandb.offline import growth, reader
from trainer_sync.backends.wandb.offline.exporter import OfflineExporter
from trainer_sync.backends.wandb.offline.framing import payloads
from trainer_sync.model import History, Manifest, Record, Run
from trainer_sync.testing.assets import attach, every_kind

pytestmark = pytest.mark.skipif(not sdk.announces_sync(), reason="with this SDK no folder grows")


@pytest.fixture
def eager(monkeypatch):
    """A run's very first folder grows."""
    monkeypatch.setattr(growth, "FIXED_FOLDERS", 1)


def files():
    return sorted(Path("wandb").glob("offline-run-*/*.wandb"))


def records(kind):
    for file in files():
        with file.open("rb") as stream:
            found = map(sdk.record_class().FromString, payloads(stream))
            yield from (getattr(it, kind) for it in found if it.HasField(kind))


def push(last):
    report = trainer_sync.push(save("out", rows(last)), "wandb-offline")
    assert report.ok, notes(report)


def assert_holds(last):
    assert [curves_in(run) for run in trainer_sync.read("wandb-offline:.")] == [curves_of(rows(last))]
    assert [row.step.num for row in records("history")] == list(range(len(rows(last))))


@pytest.mark.parametrize(("writes", "most"), [(40, 8), pytest.param(24 * 60, 12, marks=pytest.mark.slow)])
def test_a_day_of_following_leaves_few_folders_and_reads_no_row(writes, most, monkeypatch):
    with monkeypatch.context() as patch, closing(OfflineExporter(".")) as exporter:
        patch.setattr(reader, "_rows", lambda *_: pytest.fail("rows were read"))
        for step in range(writes):
            values = {"loss": step / 7} | ({} if step else {"once": 2.0})
            new = History.from_records([Record(step, 1000 * step + 1, values)])
            run = Run(name="day", project="p", status="running", start_ms=1, history=new)
            manifest = Manifest(fingerprint="f", origin="o", status="running", last_time_ms=1000 * step + 1)
            if not step:
                run_id = exporter.create(run, manifest.replace(writing=True))
            else:
                exporter.update(run_id, run, manifest.replace(writing=True))
            exporter.append(run_id, new)
            exporter.confirm(run_id, new)
            exporter.update(run_id, run, manifest)
    assert len(files()) <= most
    assert [row.step.num for row in records("history")] == list(range(writes))
    [run] = trainer_sync.read("wandb-offline:.")
    assert run.history.curve("loss")[1].tolist() == [step / 7 for step in range(writes)]
    summary = {item.key: item.value_json for item in [*records("summary")][-1].update}
    assert (summary["once"], summary["_step"]) == ("2.0", str(writes - 1))


@pytest.mark.parametrize("mark", ["synced", "syncstate"])
def test_a_folder_that_wandb_sync_has_touched_is_never_rewritten(mark, eager):
    push(1), push(2)
    [file] = files()
    before = file.read_bytes()
    Path(f"{file}.{mark}").touch()
    push(3), push(4)
    assert (len(files()), file.read_bytes()) == (2, before)
    assert_holds(4)


def test_a_sync_that_begins_during_a_write_sends_that_write_to_a_new_folder(eager, monkeypatch):
    push(1)
    [file], take = files(), growth.OpenFolder.take
    before = file.read_bytes()
    monkeypatch.setattr(growth.OpenFolder, "take", lambda *it: (Path(f"{file}.syncstate").touch(), take(*it)))
    push(2)
    assert (len(files()), file.read_bytes()) == (2, before)
    assert_holds(2)


def test_a_folder_that_is_an_hour_old_stays_as_it_is(eager):
    push(1)
    [file] = files()
    file.parent.rename(file.parent.with_name(f"offline-run-20250101_000000-{file.stem[4:]}"))
    push(2)
    assert len(files()) == 2
    assert_holds(2)


def test_with_an_sdk_whose_sync_cannot_be_seen_no_folder_grows(eager, monkeypatch):
    monkeypatch.setattr(sdk, "_version", lambda: (0, 29))
    push(1), push(2)
    assert len(files()) == 2


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_of_growing_a_folder_loses_and_doubles_no_row_or_asset(eager, monkeypatch):
    def board(last):
        [entry] = trainer_sync.push(save("out", rows(last)), "tensorboard:board").runs
        chosen = ("speech", "completions", "gpu.0.gpu", "stdout")
        attach(Path("board", entry.run_id, "files"), [it for it in every_kind(last) if it.name in chosen])

    def carry():
        return trainer_sync.push("tensorboard:board", "wandb-offline", all=True)

    def dying(source, target):
        if "offline-run" in str(target) and next(moves) == 0:
            raise Killed
        return replace(source, target)

    board(1), carry(), board(2)
    shutil.copytree("wandb", "before")
    replace = Path.replace
    for nth in count():
        moves, report = count(nth, -1), None
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "replace", dying)
            report = carry()
        assert carry().ok
        assert outcomes(trainer_sync.verify("tensorboard:board", "wandb-offline", all=True)) == ["identical"]
        assert [len([*records(kind)]) for kind in ("history", "stats", "output_raw")] == [6, 2, 2]
        [file], [named] = files(), records("files")
        held = {str(it.relative_to(file.parent / "files")) for it in file.parent.glob("files/**/*") if it.is_file()}
        assert {it.path for it in named.files} == held
        if report:
            break
        shutil.rmtree("wandb")
        shutil.copytree("before", "wandb")
    assert nth >= 8
