"""A follower pays only for what is new, and ends with what one push of the final files would give."""

import json
import random
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import trainer_sync
from tests.consoles import Job, points_in, points_of, put
from tests.support import closing, curves_in, curves_of, outcomes, rows, save
from trainer_sync.backends.log import formats, text
from trainer_sync.backends.trainer import live
from trainer_sync.testing import MemoryTracker
from trainer_sync.testing.polls import Polls

INCREMENT = ["held", "update", "append", "read", "update"]
"""The tracker in memory confirms by reading."""


@pytest.fixture
def tracker():
    return MemoryTracker()


def held(tracker):
    return [tracker.exporter().read(id) for id in list(tracker.runs)]


def watch(source, tracker, steps, **options):
    return trainer_sync.push(source, tracker.exporter, watch=True, stop=Polls(steps), **options)


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each log that is read, or of each part that is read as a log."""
    sizes, pieces = [], text._pieces
    monkeypatch.setattr(text, "_pieces", lambda file, limit: sizes.append(file.stat().size) or pieces(file, limit))
    monkeypatch.setattr(formats, "head", lambda file, size: b"".join(pieces(file, 2**30))[:size])
    return sizes


@pytest.mark.parametrize("options", [{}, {"exclude": "eval/*", "rename": {"train/loss": "objective"}}])
def test_a_state_that_grows_is_extended_without_listing_the_project(tracker, options):
    def training():
        for last in range(11, 18):
            save("out", rows(last))
            tracker.calls.clear()
            yield
            assert tracker.calls == INCREMENT
            assert held(tracker)[0].tags["trainer.progress"] == f"{last}/100"
        save("out", [*rows(20), closing(20)])
        tracker.calls.clear()
        yield
        assert tracker.calls.index("append") < tracker.calls.index("read", tracker.calls.index("find"))

    [entry] = watch(save("out", rows(10)), tracker, training(), **options).runs
    assert (entry.outcome, entry.sent) == ("created", entry.points)
    alone = MemoryTracker()
    trainer_sync.push("out", alone.exporter, **options)
    assert [curves_in(run) for run in held(tracker)] == [curves_in(run) for run in held(alone)]
    assert held(tracker)[0].history.points == held(alone)[0].history.points
    tracker.calls.clear()
    assert outcomes(trainer_sync.push("out", tracker.exporter, **options)) == ["unchanged"]
    assert tracker.calls == ["find", "update", "read", "update"]  # the copy gets its stamp


@pytest.mark.parametrize(
    "other_job",
    [
        lambda: save("out", [{**rows(1)[0]}, *rows(2, first=2, seed=1), *rows(14, first=3)]),
        lambda: save("out", rows(14, bend=12)),
        lambda: save("out", rows(14), max_steps=50),
    ],
    ids=["an early value", "the last value", "a shorter length"],
)
def test_a_folder_that_goes_on_with_another_history_is_a_fork(tracker, other_job):
    def training():
        save("out", rows(12))
        yield
        other_job()
        yield

    assert outcomes(watch(save("out", rows(10)), tracker, training())) == ["created", "forked"]
    first, second = held(tracker)
    assert (curves_in(first), second.history.last_step) == (curves_of(rows(12)), 14)


def test_what_another_writer_did_between_two_polls_is_seen(tracker):
    def training():
        trainer_sync.push(save("out", rows(12)), tracker.exporter)
        save("out", rows(13))
        yield
        assert [run.history.points for run in held(tracker)] == [13 * 3 + 2 * 2]
        tracker.runs.clear()
        save("out", rows(14))
        yield

    watch(save("out", rows(10)), tracker, training())
    assert [curves_in(run) for run in held(tracker)] == [curves_of(rows(14))]


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("call", range(len(INCREMENT)))
@pytest.mark.parametrize("error", [None, SystemExit()], ids=["fault", "kill"])
def test_an_increment_that_is_cut_short_loses_and_doubles_nothing(tracker, call, applied, error):
    def training():
        save("out", rows(12))
        yield
        save("out", rows(16))
        tracker.fail(after=call, applied=applied, error=error)
        yield

    try:
        watch(save("out", rows(10)), tracker, training())
    except SystemExit:
        trainer_sync.push("out", tracker.exporter)
    [run] = held(tracker)
    assert (curves_in(run), run.history.points, run.status) == (curves_of(rows(16)), 16 * 3 + 3 * 2, "incomplete")
    assert not run.manifest.pending


def test_the_times_of_an_interrupted_increment_are_kept_for_the_rows_they_were_meant_for(tracker):
    def training():
        save("out", rows(13))
        tracker.fail(after=2, error=SystemExit())
        yield

    with pytest.raises(SystemExit):
        watch(save("out", rows(10)), tracker, training())
    [stretch] = held(tracker)[0].manifest.pending
    assert [row for row, _ in stretch.knots] == [12, 13, 14]
    trainer_sync.push("out", tracker.exporter)
    assert held(tracker)[0].history.times_ms[-3:].tolist() == [time for _, time in stretch.knots]


def growing(path, content, cuts):
    for cut in (*cuts, len(content)):
        put(path, content[:cut])
        yield


def lines_of(kind, last):
    steps = range(1, last + 1)
    return {
        "a.jsonl": "".join(json.dumps({"step": step, "loss": 1 / step}) + "\n" for step in steps),
        "a.csv": "step,loss\n" + "".join(f"{step},{1 / step}\n" for step in steps),
        "verl.log": "".join(f"step:{step} - actor/loss:{1 / step} - actor/lr:0.1234\n" for step in steps),
    }[kind].encode()


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "verl.log"])
def test_only_the_end_of_a_growing_log_is_read(tracker, bytes_read, name):
    content = lines_of(name, 2000)

    def training():
        for cut in range(len(content) - 500, len(content) + 1, 50):
            put(name, content[:cut])
            bytes_read.clear()
            yield
            whole_line = content[cut - 1 : cut] == b"\n" or name != "a.jsonl"
            assert max(bytes_read) < 5000 or not whole_line

    put(name, content[:-600])
    assert outcomes(watch(name, tracker, training())) == ["created"]
    [run] = held(tracker)
    steps, values = run.history.curve(run.history.names[0])
    assert (steps.tolist(), values.tolist()) == (list(range(1, 2001)), [1 / step for step in range(1, 2001)])
    tracker.calls.clear()
    assert (outcomes(trainer_sync.push(name, tracker.exporter)), tracker.calls) == (["unchanged"], ["find"])


@pytest.mark.parametrize("recover", [False, True])
def test_only_the_end_of_a_console_is_read_alone_or_beside_a_checkpoint(tracker, bytes_read, recover):
    job = Job(steps=1000, evaluate=100).train(kill=600)
    content = job.text().encode()
    ends = [at + 1 for at in range(len(content) - 3000, len(content)) if content[at] == ord("]")][::7]
    if recover:
        job.save("out", 200)

    def training():
        for cut in ends[1:]:
            put("out/train.log", content[:cut])
            bytes_read.clear()
            yield
            assert max(bytes_read) < 6000
        yield from growing("out/train.log", content, [])

    put("out/train.log", content[: ends[0]])
    watch("out" if recover else "out/train.log", tracker, training(), recover=recover)
    assert points_in(*held(tracker)) == points_of(job.rows)
    assert outcomes(trainer_sync.verify("out", tracker.exporter, recover=recover)) == ["identical"]


@pytest.mark.parametrize("seed", range(12))
def test_a_console_followed_from_any_cut_to_the_next_gives_every_point_once(tracker, seed):
    choose = random.Random(seed)
    job = Job(
        steps=400,
        log=choose.choice([1, 3, 10]),
        evaluate=choose.choice([0, 20]),
        version=choose.choice([4, 5]),
        buffer=choose.choice([0, 0, 700]),
        chatter=choose.choice([0, 7]),
        seed=seed,
    )
    if seed % 3 == 0:
        job.train(kill=250).train(resume=180)
    else:
        job.train()
    content = job.text().encode()
    cuts = sorted(choose.sample(range(len(content) // 3, len(content)), 12))
    put("train.log", content[: cuts[0]])
    assert outcomes(watch("train.log", tracker, growing("train.log", content, cuts[1:]))) == ["created"]
    # Of a timing that a resume logs again, the destination keeps the first.
    followed, whole = points_in(*held(tracker)), points_in(*trainer_sync.read("train.log"))
    assert [point[:2] for point in followed] == [point[:2] for point in whole]
    assert set(followed) <= set(points_of(job.logged))
    # Rows whose steps the log does not show are a loss, although the copy has all that can be read.
    is_whole = {point[:2] for point in whole} == {point[:2] for point in points_of(job.rows)}
    [entry] = trainer_sync.verify("train.log", tracker.exporter).runs
    assert entry.outcome == ("identical" if is_whole else "different")
    assert "points_differ" not in [note.kind for note in entry.note_details]


def test_a_second_training_in_the_log_does_not_go_into_the_first(tracker):
    first = Job(steps=400).train(kill=200)
    content, second = first.text().encode(), Job(steps=500).train(kill=300)
    put("train.log", content[:-400])
    watch("train.log", tracker, growing("train.log", content + second.text().encode(), [len(content)]))
    assert [points_in(run) for run in held(tracker)] == [points_in(run) for run in trainer_sync.read("train.log")]


def test_an_idle_poll_reads_nothing(tracker, monkeypatch):
    def idle():
        tracker.calls.clear()
        with monkeypatch.context() as patch:
            patch.setattr(
                "trainer_sync.pipeline.assemble.other_records.read", lambda *_: tracker.calls.append("source")
            )
            yield
        assert tracker.calls == []

    for seed in range(3):
        save(f"tree/{seed}", rows(5, seed=seed))
    assert outcomes(watch(Path("tree"), tracker, idle())) == ["created"] * 3


def test_the_callback_parses_and_sends_only_the_new_rows(tracker, monkeypatch):
    parsed, parse = [], live.State.parse
    monkeypatch.setattr(
        live.State, "parse", lambda data, at: parsed.append(len(data["log_history"])) or parse(data, at)
    )
    arguments = SimpleNamespace(output_dir="out", to_dict=lambda: {"seed": 1})
    state = SimpleNamespace(log_history=rows(20), max_steps=100, global_step=20, is_world_process_zero=True)
    callback = trainer_sync.SyncCallback(to=tracker.exporter, interval=0)

    def wait_for_push(last):
        while callback.report is last:
            time.sleep(0.002)
        return callback.report

    callback.on_train_begin(arguments, state, None)
    report = wait_for_push(None)
    for row in rows(27, first=21):
        state.log_history.append(row)
        state.global_step = row["step"]
        tracker.calls.clear()
        callback.on_log(arguments, state, None)
        report = wait_for_push(report)
        assert (tracker.calls, outcomes(report), parsed[-1] <= 3) == (INCREMENT, ["extended"], True)
    callback.on_train_end(arguments, state, None)
    assert [curves_in(run) for run in held(tracker)] == [curves_of(rows(27))]
    assert (held(tracker)[0].status, held(tracker)[0].manifest.history is None) == ("incomplete", False)
