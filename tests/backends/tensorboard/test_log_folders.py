"""Folders of event files as people have them: written side by side or afterwards, copied, with Lightning's params."""

import random
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

import trainer_sync
from tests.support import notes, outcomes

START = 1_700_000_000


def log(name, points=(), *, opened=0, first=()):
    """Appends (tag, step, seconds) to an event file. The value follows from the step and the time."""
    file = Path("logs", f"events.out.tfevents.{START + opened}.{name}")
    file.parent.mkdir(exist_ok=True)
    events = [] if file.exists() else [Event(wall_time=START + opened, file_version="brain.Event:2"), *first]
    for tag, step, seconds in points:
        value = {"tag": tag, "simple_value": step + seconds / 1024}
        events.append(Event(wall_time=START + seconds, step=step, summary={"value": [value]}))
    with file.open("ab") as stream:
        for event in events:
            RecordWriter(stream).write(event.SerializeToString())
    return file


def push():
    return trainer_sync.push("logs", "tensorboard:board")


def stored():
    """The board's only run, as (tag, step, the seconds at which it was logged, those at which it is stored)."""
    [folder] = {file.parent for file in Path("board").rglob("*tfevents*")}
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return sorted(
        (tag, point.step, round((point.value - point.step) * 1024), round(point.wall_time - START))
        for tag in events.Tags()["scalars"]
        for point in events.Scalars(tag)
    )


def on_time(*parts):
    return sorted((tag, step, seconds, seconds) for points in parts for tag, step, seconds in points)


def curve(tag, steps, delay=0):
    return [(tag, step, 10 * step + delay) for step in steps]


@pytest.mark.parametrize("other", ["accuracy", "loss"])
def test_files_that_grow_side_by_side_stay_one_run_with_every_point_at_its_time(other):
    for turn, outcome in enumerate(["created", "extended", "extended"]):
        steps = range(3 * turn + 1, 3 * turn + 4)
        log("trainer", curve("loss", steps))
        log("evaluator", curve(other, steps, 5), opened=1)
        assert outcomes(push()) == [outcome]
    assert stored() == on_time(curve("loss", range(1, 10)), curve(other, range(1, 10), 5))
    assert outcomes(push()) == ["unchanged"]


def test_points_that_one_of_two_writers_flushes_late_extend_the_run():
    log("rank0", curve("loss", range(1, 7)))
    log("rank1", curve("loss", [1], 5), opened=1)
    push()
    log("rank1", curve("loss", range(2, 7), 5), opened=1)
    assert [outcomes(push()) for _ in range(2)] == [["extended"], ["unchanged"]]
    assert [p[:3] for p in stored()] == sorted(curve("loss", range(1, 7)) + curve("loss", range(1, 7), 5))
    assert outcomes(trainer_sync.verify("logs", "tensorboard:board")) == ["identical"]


def test_a_file_with_other_values_still_forks_a_run_of_several_files():
    log("rank0", curve("loss", range(1, 4)))
    second = log("rank1", curve("loss", range(1, 4), 5), opened=1)
    push()
    second.unlink()
    log("rank1", curve("loss", range(1, 5), 6), opened=1)
    assert outcomes(push()) == ["forked"]


def test_a_writer_that_joins_later_under_an_earlier_name_makes_no_second_run():
    log("node-b", curve("loss", range(1, 4)))
    push()
    log("node-a", curve("accuracy", [3], 5))
    assert [outcomes(push()) for _ in range(2)] == [["extended"], ["unchanged"]]
    assert stored() == on_time(curve("loss", range(1, 4)), curve("accuracy", [3], 5))


def test_a_second_writers_restart_marker_voids_nothing_of_a_file_that_goes_on():
    log("trainer", curve("loss", range(1, 6)))
    marker = Event(wall_time=START + 25, step=0, session_log=SessionLog(status=SessionLog.START))
    log("evaluator", curve("accuracy", [3], 5), opened=25, first=[marker])
    push()
    assert stored() == on_time(curve("loss", range(1, 6)), curve("accuracy", [3], 5))


def test_a_copy_that_was_made_while_the_file_grew_doubles_nothing():
    file = log("node", curve("loss", range(1, 4)))
    shutil.copy(file, f"{file} copy")
    log("node", curve("loss", range(4, 6)))
    assert "1 copy of an event file left out" in notes(push())
    assert stored() == on_time(curve("loss", range(1, 6)))


def test_files_written_afterwards_keep_the_times_that_they_were_given():
    early, late = curve("loss", range(1, 4)) + curve("accuracy", range(1, 4), 5), curve("loss", range(4, 7))
    log("converter", late, opened=90_000)
    log("converter", early, opened=90_001)
    [run] = trainer_sync.read("logs")
    assert (run.start_ms, run.end_ms) == ((START + 10) * 1000, (START + 60) * 1000)
    assert run.history.curve("loss")[0].tolist() == [1, 2, 3, 4, 5, 6]
    push()
    assert stored() == on_time(early, late)


def test_a_clock_that_was_set_back_does_not_reorder_a_curve():
    log("node", [("loss", 1, 50), ("loss", 2, 10), ("loss", 3, 20)])
    assert trainer_sync.read("logs")[0].history.curve("loss")[0].tolist() == [1, 2, 3]


def with_yaml(text, first=()):
    log("node", curve("loss", [1]), first=first)
    Path("logs/hparams.yaml").write_text(text)
    [run] = trainer_sync.read("logs")
    assert run.history.points == 1
    return run


def test_lightnings_yaml_gives_params_and_its_python_objects_are_only_data():
    run = with_yaml(
        "lr: 1e-05\n"
        "betas: !!python/tuple [0.9, 0.99]\n"
        "act: !!python/name:torch.nn.ReLU ''\n"
        "root: !!python/object/apply:pathlib.PosixPath [/, data, x]\n"
        "args: !!python/object:argparse.Namespace {depth: 3, api_key: sesame}\n"
        "call: !!python/object/apply:os.mkdir [made]\n"
    )
    assert run.params == {
        "lr": 1e-5,
        "betas": [0.9, 0.99],
        "act": "torch.nn.ReLU",
        "root": "/data/x",
        "args": {"depth": 3, "api_key": "<API_KEY>"},
        "call": "made",
    }
    assert not Path("made").exists()


def test_params_that_the_event_file_has_are_not_added_again_from_the_yaml():
    summary = hparams_pb({"model/depth": 3, "lr": 0.5})
    run = with_yaml("model: {depth: 3}\nlr: 0.5\nseed: 7\n", [Event(wall_time=START, summary=summary)])
    assert run.params == {"model/depth": 3, "lr": 0.5, "seed": 7}


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a: 1\nb: [", "not valid YAML (line 2)"), ("- 1", "holds no names"), (ALIASES, "limit"), ("a: &a [*a]", "limit")],
)
def test_a_bad_yaml_costs_only_its_params(text, cause):
    run = with_yaml(text)
    assert run.params == {}
    assert any("hparams.yaml" in note and cause in note for note in run.notes)


def test_a_first_file_that_was_still_empty_makes_no_second_run():
    log("node-b", curve("loss", range(1, 4)))
    first = Path(f"logs/events.out.tfevents.{START}.node-a")
    first.touch()
    push()
    first.unlink()
    log("node-a", curve("accuracy", [3], 5))
    assert [outcomes(push()) for _ in range(2)] == [["extended"], ["unchanged"]]


def test_another_job_in_an_emptied_folder_is_another_run():
    log("node", curve("loss", range(1, 4)))
    push()
    shutil.rmtree("logs")
    log("rank0", curve("loss", range(1, 6)), opened=2)
    log("rank1", curve("loss", range(1, 6), 5), opened=3)
    assert outcomes(push()) == ["created"]


@pytest.mark.parametrize("seed", range(5))
def test_however_three_writers_flush_the_run_gets_each_point_once(seed):
    chance, reached, logged = random.Random(seed), [0, 0, 0], []
    for _ in range(8):
        rank = chance.randrange(3)
        steps = range(reached[rank] + 1, reached[rank] + chance.randint(2, 5))
        points = sorted(curve("loss", steps, rank) + curve(f"own{rank}", steps, rank), key=lambda point: point[2])
        log(f"rank{rank}", points)
        assert outcomes(push()) == ["extended" if logged else "created"]
        reached[rank], logged = steps[-1], logged + points
    assert [point[:3] for point in stored()] == sorted(logged)
    assert outcomes(trainer_sync.verify("logs", "tensorboard:board")) == ["identical"]
