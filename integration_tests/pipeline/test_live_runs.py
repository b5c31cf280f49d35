"""`--live`, on what a real Trainer's own callbacks logged."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.support import curves_of, log_history, outcomes, snapshot, spelled, tidy


def logged_live(folder, to, keep, change=lambda event: None):
    """The folder's event file, with only some of its steps."""
    [file, *_] = sorted(folder.rglob("*tfevents*"))
    Path(to).mkdir(parents=True)
    with (Path(to) / file.name).open("wb") as stream:
        for event in LegacyEventFileLoader(str(file)).Load():
            if keep(event.step):
                change(event)
                RecordWriter(stream).write(event.SerializeToString())


@pytest.fixture
def output(live):
    return live("basic") / "output"


def push(output, live="auto", **options):
    return trainer_sync.push(output, "tensorboard:board", live=live, **options)


def kinds(report):
    return {note.kind: note.count for entry in report.runs for note in entry.note_details}


def float32(curves):
    return {name: spelled((step, np.float32(value)) for step, value in points) for name, points in curves.items()}


def test_complete_gives_a_run_that_was_cut_short_its_whole_curve_once(output):
    logged_live(output, "board/job", lambda step: step <= 12)
    before = snapshot("board")
    assert outcomes(trainer_sync.verify(output, "tensorboard:board", live="complete")) == ["different"]
    predicted, report = push(output, "complete", dry_run=True), push(output, "complete")
    assert (outcomes(report), report.runs[0].sent) == (["extended"], predicted.runs[0].sent)
    assert outcomes(push(output, "complete")) == ["unchanged"]
    assert outcomes(trainer_sync.verify(output, "tensorboard:board", live="complete")) == ["identical"]
    [run] = TensorBoard("board").runs()
    whole = {}
    of_training = min(output.rglob("*tfevents*"))  # the next one only repeats the last evaluation
    for event in LegacyEventFileLoader(str(of_training)).Load():
        for value in (value for value in event.summary.value if value.HasField("simple_value")):
            whole.setdefault(value.tag, []).append((event.step, value.simple_value))
    scores = json.loads((output / "test_results.json").read_text())
    whole |= {key.replace("_", "/", 1): [(20, score)] for key, score in scores.items()}
    assert tidy(float32(run.curves)) == tidy(float32(whole))
    assert before.items() <= snapshot("board").items()
    assert outcomes(trainer_sync.remove(output, "tensorboard:board", force=True)) == ["missing"]


def test_skip_says_what_the_live_run_lacks_and_copy_names_it(output):
    logged_live(output, "board/job", lambda step: step <= 12)
    before, report = snapshot("board"), push(output, "skip")
    assert (outcomes(report), snapshot("board")) == (["skipped"], before)
    # Steps 14 to 20 have four values each, and the evaluation at step 20 has five.
    assert kinds(report)["live_lacks_points"] == 4 * 4 + 5
    report = push(output, "copy")
    assert (outcomes(report), "live_copy" in kinds(report)) == (["created"], True)


def test_a_whole_live_run_is_not_doubled_and_what_it_lacks_is_not_hidden(output):
    logged_live(output, "board/job", lambda step: True)
    before = snapshot("board/job")
    for report in (push(output, dry_run=True), push(output), push(output, replace=True)):
        assert (outcomes(report), kinds(report)["live_lacks_scores"]) == (["skipped"], 5)
    assert (snapshot("board/job"), len(TensorBoard("board").runs())) == (before, 1)
    report = trainer_sync.verify(output, "tensorboard:board")
    assert (outcomes(report), report.ok, report.verdicts[0].missing["scores"]) == (["identical"], True, 5)
    assert not report.verdicts[0].everything
    for options in ({"all": True}, {"live": "complete"}):
        report = trainer_sync.verify(output, "tensorboard:board", **options)
        assert (outcomes(report), report.ok) == (["different"], False)
    assert outcomes(push(output, "complete")) == ["extended"]
    report = trainer_sync.verify(output, "tensorboard:board")
    assert (outcomes(report), report.verdicts[0].everything) == (["identical"], False)


@pytest.mark.parametrize("options", [{"all": True}, {"new": True}])
def test_what_only_a_copy_can_have_gets_one(output, options):
    logged_live(output, "board/job", lambda step: True)
    assert outcomes(push(output, **options)) == ["created"]


def other_values(event):
    for value in event.summary.value:
        if value.tag == "train/loss" and event.step > 8:
            value.simple_value += 0.01


def other_seed(event):
    for value in event.summary.value:
        if value.tag.startswith("args"):
            value.tensor.string_val[0] = value.tensor.string_val[0].replace(b'"seed": ', b'"seed": 1')


@pytest.mark.parametrize("change", [other_values, other_seed])
def test_a_live_run_of_another_job_with_the_same_name_is_not_touched(output, change):
    logged_live(output, "board/basic", lambda step: step <= 12, change)
    before = snapshot("board/basic")
    assert (outcomes(push(output, "complete")), snapshot("board/basic")) == (["created"], before)


def test_a_run_that_is_still_being_logged_is_left_alone(output):
    logged_live(output, "board/job", lambda step: step <= 12, lambda event: setattr(event, "wall_time", time.time()))
    before = snapshot("board/job")
    for report in (push(output), push(output, "complete")):
        assert (outcomes(report), "live_busy" in kinds(report)) == (["skipped"], True)
    assert snapshot("board/job") == before
    assert outcomes(trainer_sync.verify(output, "tensorboard:board")) == ["different"]


def test_of_two_live_runs_that_could_be_it_neither_is_touched(output):
    logged_live(output, "board/first", lambda step: step <= 12)
    shutil.copytree("board/first", "board/second")
    report = push(output, "complete")
    assert (outcomes(report), "live_linked" in kinds(report)) == (["created"], True)


def test_a_hole_is_not_filled_where_the_viewer_would_then_hide_the_rest(output):
    logged_live(output, "board/job", lambda step: step <= 4 or 12 < step <= 16)
    assert "live_holes" in kinds(push(output, "complete"))
    steps = [step for step, _ in TensorBoard("board").runs()[0].curves["train/loss"]]
    assert steps == [step for step, _ in curves_of(log_history(output))["train/loss"] if not 4 < step <= 12]


def log_media(folder, image=b"one"):
    """As a script does with the callback's writer."""
    png = b"\x89PNG\r\n\x1a\n" + image
    value = {"tag": "sample", "image": {"height": 1, "width": 1, "encoded_image_string": png}}
    event = Event(step=20, wall_time=1798198747, summary={"value": [value]})
    with min(Path(folder).glob("*tfevents*")).open("ab") as stream:
        RecordWriter(stream).write(event.SerializeToString())


@pytest.mark.parametrize(("image", "outcome"), [(None, "created"), (b"two", "created"), (b"one", "skipped")])
def test_a_live_run_is_whole_only_with_the_sources_media(output, image, outcome):
    logged_live(output, "board/job", lambda step: True)
    log_media(next((output / "runs").iterdir()))
    if image:
        log_media("board/job", image)
    assert trainer_sync.verify(output, "tensorboard:board").ok == (outcome == "skipped")
    assert ("live_not_carried" in kinds(push(output, "skip"))) == (outcome == "created")
    report = push(output)
    assert (outcomes(report), "live_linked" in kinds(report)) == ([outcome], outcome == "created")
    assert trainer_sync.verify(output, "tensorboard:board").ok


def test_the_sources_own_event_files_lack_none_of_its_media(output):
    log_media(next((output / "runs").iterdir()))
    to = f"tensorboard:{output / 'runs'}"
    assert (outcomes(trainer_sync.push(output, to)), trainer_sync.verify(output, to).ok) == (["skipped"], True)
