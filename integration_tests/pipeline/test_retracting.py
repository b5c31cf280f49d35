"""Taking points back in place in TensorBoard, Parquet and Trackio."""

import json
import shutil
import sys
import tarfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import requests

import trainer_sync
from integration_tests import trackers
from integration_tests.other_trackers import Trackio, sql
from integration_tests.servers import eventually, tensorboard_server
from tests.attempts import Scenario
from tests.support import ROOT, curves_of, outcomes, rows, save, snapshot, spelled
from trainer_sync import registry
from trainer_sync.backends.tensorboard.encoding import scalar_records
from trainer_sync.backends.tensorboard.framing import frame
from trainer_sync.backends.tensorboard.reader import read_event_file
from trainer_sync.contract import Asset, History, PermanentError, Record, Run
from trainer_sync.testing.assets import attach, png
from trainer_sync.toolkit import place

READERS = {"tensorboard": trackers.TensorBoard, "parquet": trackers.Parquet, "trackio": Trackio}
kinds = pytest.mark.parametrize("kind", READERS)
loaders = pytest.mark.parametrize("fast", [True, False], ids=["rust", "python"])


def points_in(history):
    return {name: spelled(zip(*history.curve(name), strict=True)) for name in history.names}


def find(exporter, name):
    [held] = (it for it in exporter.find(exporter.project(None, None)) if it.name == name)
    return held


def stored(to, name="run"):
    """A run's curves, what the reading has noted, and what the ledger takes for somebody else's."""
    with closing(registry.open_exporter(to)) as exporter:
        held = find(exporter, name)
        run = exporter.read(held.id)
        return points_in(run.history), [note.kind for note in run.notes], list(exporter.other_entries(held.id))


def retract(to, choose, then=(), name="run"):
    """With the engine's calls. `choose` gets a metric's name and its steps, and says which points go."""
    with closing(registry.open_exporter(to)) as exporter:
        held, project = find(exporter, name), exporter.project(None, None)
        copy = exporter.read(held.id)
        run, history = Run(name=held.name, project=project, status=copy.status, end_ms=copy.end_ms), copy.history
        manifest, new = held.manifest.replace(history=None), History.from_records(then)
        exporter.update(held.id, run, manifest.replace(writing=True))
        exporter.retract(held.id, history.pick({it: choose(it, history.curve(it)[0]) for it in history.names}))
        exporter.update(held.id, run, manifest.replace(writing=True))
        if len(new):
            exporter.append(held.id, new)
        exporter.confirm(held.id, new)
        exporter.update(held.id, run, manifest)
        assert not exporter.held(held.id, project).may_be_damaged


def after(step):
    return lambda name, steps: steps > step


def in_pieces(tracker, monkeypatch, last=12):
    """A copy in several parts, event files or batches of rows."""
    monkeypatch.setattr("trainer_sync.backends.parquet.archive._SMALL_PART_BYTES", 0)
    for step in range(4, last + 1, 4):
        for file in sorted(tracker.folder.glob("*/*tfevents*"))[-1:]:
            with file.open("ab") as stream:  # as after a torn write
                stream.write(file.read_bytes()[:20])
        assert trainer_sync.push(save("run", rows(step)), tracker.to).ok


def with_images(tracker, last):
    trainer_sync.push(save("run", rows(last)), "tensorboard:source")
    images = [
        Asset.of(png(step), kind="images", name="sample", step=step, details={"format": "png"}) for step in (2, last)
    ]
    attach(Path("source/run/files"), images)
    assert trainer_sync.push("tensorboard:source", tracker.to, all=True).ok


@kinds
def test_just_the_named_points_go_and_the_trackers_own_reader_agrees(kind, monkeypatch):
    tracker = READERS[kind]("store")
    in_pieces(tracker, monkeypatch)
    retract(tracker.to, after(9))
    retract(tracker.to, lambda name, steps: (name == "eval/loss") | ((name == "train/loss") & (steps % 2 == 0)))
    wanted = curves_of(rows(9))
    del wanted["eval/loss"]
    wanted["train/loss"] = wanted["train/loss"][::2]
    assert [run.curves for run in tracker.runs()] == [wanted]
    curves, notes, others = stored(tracker.to)
    assert ({name: list(dict.fromkeys(it)) for name, it in curves.items()}, notes, others) == (wanted, [], [])


@kinds
def test_all_points_go_and_come_again_earlier_while_the_assets_stay(kind):
    tracker = READERS[kind]("store")
    with_images(tracker, 9)
    retract(tracker.to, after(0), [Record(step, 1000 * step, {"train/loss": step / 2}) for step in (1, 2)])
    [seen] = tracker.runs()
    assert seen.curves == {"train/loss": [(1, "0.5"), (2, "1.0")]}
    if kind == "trackio":
        assert [row["step"] for row in seen.raw["rows"] if "train/loss" in row] == [0, 1]
    assert trainer_sync.push(tracker.to, "tensorboard:onward", all=True).ok
    with closing(registry.open_exporter("tensorboard:onward")) as exporter:
        assert [(it.step, it.fetch(Path())) for it in exporter.assets("run")] == [(2, png(2)), (9, png(9))]
    assert stored(tracker.to)[1:] == ([], [])


@kinds
def test_a_point_comes_again_at_its_old_time_among_later_ones(kind):
    tracker = READERS[kind]("store")
    trainer_sync.push(save("run", rows(12)), tracker.to)
    [time] = [
        it.time_ms for it in trainer_sync.read(tracker.to)[0].history if it.step == 10 and "eval/loss" in it.values
    ]
    retract(tracker.to, lambda name, steps: (steps == 10) & (name == "eval/loss"), [Record(10, time, {"eval/loss": 7})])
    assert stored(tracker.to)[0]["eval/loss"] == [(5, repr(2 / 7)), (10, "7.0")]


def test_our_own_records_are_read_back_exactly_whatever_their_steps_and_metrics():
    random = np.random.default_rng(0)
    steps = [0, 1, 127, 128, 2**14, 2**40, 2**63 - 1, -1, -(2**63)]
    values = [0.1, -0.0, float("nan"), float("inf"), 1e300, 1e-300]
    history = History.from_records(
        Record(steps[at % 9], 1000 + at, {str(name): random.choice(values) for name in random.choice(list("abcde"), 2)})
        for at in range(3000)
    )
    Path("events").write_bytes(scalar_records(history))
    assert points_in(read_event_file(place("events")).history) == points_in(history)


def states_during(action, folder):
    """Copies of the folder as a kill would have left it, whenever a call has changed it."""
    states, last = [], None

    def look(frame, event, function):
        nonlocal last
        changes = ("replace", "rename", "unlink", "flush", "__exit__", "execute", "executemany", "close")
        if event == "c_return" and function.__name__ in changes and (now := snapshot(folder)) != last:
            last = now
            states.append(shutil.copytree(folder, f"killed-{len(states)}", ignore=shutil.ignore_patterns("*-shm")))

    sys.setprofile(look)
    try:
        action()
    finally:
        sys.setprofile(None)
    return states


@kinds
def test_a_kill_at_any_moment_leaves_all_the_points_or_none_and_the_next_write_tidies_up(kind, monkeypatch):
    tracker = READERS[kind]("store")
    in_pieces(tracker, monkeypatch)
    before = stored(tracker.to)
    states = states_during(lambda: retract(tracker.to, after(2)), tracker.folder)
    done = stored(tracker.to)
    assert (len(done[0]["train/loss"]), done[1:], before[1:]) == (2, ([], []), ([], []))
    found = []
    for state in states:
        killed = READERS[kind](state)
        found.append(stored(killed.to))
        assert found[-1] in (before, done), state
        [as_source] = trainer_sync.read(killed.to)
        assert not [note for note in as_source.notes if note.kind.endswith(("lost", "changed", "cut_off"))], state
        assert not list(killed.folder.glob("*/.*tfevents*"))
        shutil.copytree(state, f"{state}-removed")
        assert outcomes(trainer_sync.remove("run", READERS[kind](f"{state}-removed").to)) == ["removed"], state
        assert trainer_sync.push("run", killed.to).ok
        assert stored(killed.to) == before, state
        if kind != "trackio":  # which takes a second to start
            assert [run.curves for run in killed.runs()] == [curves_of(rows(12))], state
    assert before in found
    assert done in found


def test_emptied_event_files_do_not_pile_up_and_a_push_goes_on_in_the_newest():
    tracker = trackers.TensorBoard("store")
    trainer_sync.push(save("run", rows(30)), tracker.to)
    for step in range(29, 10, -1):
        retract(tracker.to, after(step))
    assert outcomes(trainer_sync.push("run", tracker.to)) == ["extended"]
    sizes = [file.stat().st_size for file in sorted(Path("store/run").glob("*tfevents*"))]
    assert (len(sizes), sum(sizes[:-1])) == (11, 0)
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(30))]
    assert outcomes(trainer_sync.remove("run", tracker.to)) == ["removed"]
    assert not Path("store/run").exists()


def scalar_event(tag, step, moment):
    from tensorboard.compat.proto.event_pb2 import Event

    event = Event(wall_time=moment, step=step, summary={"value": [{"tag": tag, "simple_value": 0.5}]})
    return frame(event.SerializeToString())


def test_events_that_somebody_has_added_stay_and_their_file_is_never_changed():
    tracker = trackers.TensorBoard("store")
    trainer_sync.push(save("run", rows(9)), tracker.to)
    [file] = Path("store/run").glob("*tfevents*")
    file.write_bytes(file.read_bytes() + scalar_event("mine", 8, 2e9))
    Path("store/run/events.out.tfevents.2000000000.host").write_bytes(scalar_event("theirs", 8, 2e9 + 1))
    retract(tracker.to, lambda name, steps: (steps > 4) & ("/" in name))
    wanted = curves_of(rows(4)) | {"mine": [(8, "0.5")], "theirs": [(8, "0.5")]}
    assert [run.curves for run in tracker.runs()] == [wanted]
    assert len(stored(tracker.to)[2]) == 2
    with pytest.raises(PermanentError):
        retract(tracker.to, after(2))
    assert [run.curves for run in tracker.runs()] == [wanted]


@pytest.mark.parametrize("offset", [0, 30], ids=["length", "payload"])
def test_what_was_sent_again_after_damage_is_not_doubled_by_a_rewrite(offset):
    tracker = trackers.TensorBoard("store")
    trainer_sync.push(save("run", rows(9)), tracker.to)
    [file] = Path("store/run").glob("*tfevents*")
    size = file.stat().st_size
    trainer_sync.push(save("run", rows(14)), tracker.to)
    data = bytearray(file.read_bytes())
    data[size + offset] ^= 1
    file.write_bytes(data + scalar_event("mine", 8, 2e9))
    assert outcomes(trainer_sync.push("run", tracker.to)) == ["extended"]
    retract(tracker.to, after(12))
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(12)) | {"mine": [(8, "0.5")]}]


def test_a_column_that_somebody_has_added_to_a_part_stays():
    import pyarrow.parquet

    trainer_sync.push(save("run", rows(4)), "parquet:store")
    [part] = Path("store/points").glob("*/*.parquet")
    table = pyarrow.parquet.read_table(part)
    pyarrow.parquet.write_table(table.append_column("mine", table["step"]), part)
    retract("parquet:store", after(2))
    assert pyarrow.parquet.read_table(part)["mine"].to_pylist() == [1, 2] * 3


def test_a_trackio_row_keeps_its_media_and_a_lone_row_is_still_known_as_ours():
    tracker = Trackio("store")
    for last in (2, 4):
        trainer_sync.push(save("run", rows(last)), tracker.to)
    retract(tracker.to, lambda name, steps: steps == 3)
    assert stored(tracker.to)[2] == []
    database, text = tracker.folder / "huggingface.db", {"_type": "trackio.markdown", "_value": "good"}
    edit = f"json_set(CAST(metrics AS TEXT), '$.verdict', json('{json.dumps(text)}'))"
    sql(database, f"UPDATE metrics SET metrics = {edit} WHERE step = 1")
    retract(tracker.to, after(1))
    [seen] = tracker.runs()
    assert (seen.curves, [row.get("verdict") for row in seen.raw["rows"]]) == (curves_of(rows(1)), [None, text])


def shown(url, plugin, route, **query):
    reply = requests.get(f"{url}/data/plugin/{plugin}/{route}", query, timeout=10)
    return reply.json() if reply.ok else []


def shows(url, run, curves, gone=()):
    """Whether the server has these curves, in float32, and no point of those that are `gone`."""
    for name, points in (dict.fromkeys(gone, ()) | curves).items():
        there = [(step, np.float32(value)) for _, step, value in shown(url, "scalars", "scalars", run=run, tag=name)]
        if spelled(there) != spelled((step, np.float32(value)) for step, value in points):
            return False
    return True


def last_values(url):
    query = {"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 10}
    [group] = requests.post(f"{url}/data/plugin/hparams/session_groups", json=query, timeout=10).json()["sessionGroups"]
    return {it["name"]["tag"]: it["trainingStep"] for it in group["metricValues"]}


@pytest.mark.slow
@loaders
def test_a_running_tensorboard_forgets_what_is_taken_back_even_a_whole_curve(fast):
    tracker = trackers.TensorBoard("store")
    with_images(tracker, 12)

    def shows_steps_up_to(url, last, curves):
        eventually(lambda: shows(url, "run", curves, gone=["eval/loss"]))
        eventually(lambda: [it["step"] for it in shown(url, "images", "images", run="run", tag="sample")] == [2, 12])
        assert len(shown(url, "text", "text", run="run", tag="params/text_summary")) == 1
        values = last_values(url)
        assert (values["train/loss"], "eval/loss" in values) == (last, "eval/loss" in curves)

    with tensorboard_server("store", fast) as url:
        shows_steps_up_to(url, 12, curves_of(rows(12)))
        retract(tracker.to, after(8))
        shows_steps_up_to(url, 8, curves_of(rows(8)))
        retract(tracker.to, after(4))
        retract(tracker.to, after(3))
        shows_steps_up_to(url, 3, curves_of(rows(3)))
        with tensorboard_server("store", fast) as restarted:
            shows_steps_up_to(restarted, 3, curves_of(rows(3)))
            assert trainer_sync.push("tensorboard:source", tracker.to, all=True).ok
            for server in (url, restarted):
                shows_steps_up_to(server, 12, curves_of(rows(12)))


@pytest.mark.heavy
def test_tbparse_reads_the_scalars_of_a_copy_whose_curve_has_gone_and_come_again():
    import tbparse

    def steps():
        return tbparse.SummaryReader("store").scalars.groupby("tag").step.apply(list).to_dict()

    trainer_sync.push(save("run", rows(9)), "tensorboard:store")
    retract("tensorboard:store", after(3))
    assert steps() == {name: [1, 2, 3] for name in curves_of(rows(3))}
    trainer_sync.push("run", "tensorboard:store")
    assert steps() == {name: [step for step, _ in points] for name, points in curves_of(rows(9)).items()}


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["tensorboard", "parquet"])
def test_points_are_taken_back_on_s3(bucket, kind):
    to = f"{kind}:s3://bucket/out"
    trainer_sync.push(save("run", rows(12)), to)
    for step in (9, 3):
        retract(to, after(step))
    assert [outcomes(trainer_sync.push(save("run", rows(7)), to)) for _ in range(2)] == [["extended"], ["unchanged"]]
    bucket.get("bucket/out", "copy", recursive=True)
    assert [run.curves for run in READERS[kind]("copy").runs()] == [curves_of(rows(7))]
    assert outcomes(trainer_sync.remove("run", to)) == ["removed"]


@pytest.mark.slow
@loaders
def test_a_running_tensorboard_shows_one_clean_curve_of_a_job_that_is_killed_and_resumed(fast):
    scenario = Scenario("events", "job")
    Path("store").mkdir()
    with tensorboard_server("store", fast) as url:
        for number in scenario.snapshots:
            [job] = scenario.advance_to(number).values()
            [entry] = trainer_sync.push([scenario.folder / it for it in scenario.sources], "tensorboard:store").runs
            curves = {name: job["curves"][name] for name in ("train/loss", "train/learning_rate", "eval/loss")}
            eventually(partial(shows, url, entry.run_id, curves))
            assert last_values(url)["eval/loss"] == curves["eval/loss"][-1][0]
        assert requests.get(f"{url}/data/runs", timeout=10).json() == [entry.run_id]
    assert sum(not file.stat().st_size for file in Path("store").glob("*/*tfevents*")) >= 2


def damage(tracker, how):
    if isinstance(tracker, Trackio):
        columns = "run_id, run_name, timestamp, step, metrics"
        doubling = f"INSERT INTO metrics ({columns}) SELECT {columns} FROM metrics WHERE step = 6"
        sql(tracker.folder / "huggingface.db", doubling if how == "doubled" else "DELETE FROM metrics WHERE step = 6")
        return
    _, file, last = sorted([*tracker.folder.glob("*/*tfevents*"), *tracker.folder.glob("points/*/*.parquet")])
    if how == "lost":
        file.unlink()
    elif how == "cut":
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    else:
        shutil.copyfile(file, last.with_name(last.name.replace("000002", "000003")))


@pytest.mark.parametrize(
    ("kind", "how"),
    [(kind, how) for kind in READERS for how in ("lost", "cut", "doubled") if (kind, how) != ("trackio", "cut")],
)
def test_a_push_notices_lost_or_doubled_points_and_mends_the_copy(kind, how, monkeypatch):
    tracker = READERS[kind]("store")
    in_pieces(tracker, monkeypatch)
    damage(tracker, how)
    assert [outcomes(trainer_sync.push("run", tracker.to)) for _ in range(2)] == [["extended"], ["unchanged"]]
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(12))]
    with closing(registry.open_exporter(tracker.to)) as exporter:
        assert not find(exporter, "run").may_be_damaged


@pytest.mark.parametrize(
    ("release", "to"),
    [
        *(("stores", to) for to in ("tensorboard:board", "parquet:archive")),
        *(("db6df40", to) for to in ("tensorboard:board", "parquet:archive", "trackio:./trackio")),
    ],
)
def test_points_are_taken_back_from_the_copies_of_earlier_releases(release, to):
    with tarfile.open(ROOT / f"tests/data/released/{release}.tar.xz") as stores:
        stores.extractall(filter="data")
    curves, *rest = stored(to, "finished")
    step = curves["train/loss"][1][0]
    retract(to, after(step), name="finished")
    wanted = {name: kept for name, points in curves.items() if (kept := [it for it in points if it[0] <= step])}
    assert wanted != curves
    assert stored(to, "finished") == (wanted, *rest)
