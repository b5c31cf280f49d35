"""Reading one state, as the Trainer writes it and as people save and paste it."""

import json
import math
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

import trainer_sync
from tests.support import awkward, curves_in, curves_of, rows, save
from trainer_sync import Metric, TrainerSyncError
from trainer_sync.backends.trainer import log_history, state
from trainer_sync.testing import MemoryTracker

CLEAN = json.dumps({"max_steps": 200, "note": "a | b", "log_history": awkward()}, indent=2)
TABLE = "\n".join(f"| {line.strip().replace('|', chr(92) + '|')} | |" for line in CLEAN.splitlines())
FORMS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "minified": json.dumps(json.loads(CLEAN), separators=(",", ":")).encode(),
    "title": f"checkpoint-100/trainer_state.json\n\n{CLEAN}".encode(),
    "title in brackets": f"[run 3] {{draft}}\n{CLEAN}".encode(),
    "fence": f"Here it is:\n```json\n{CLEAN}\n```\nAny ideas?".encode(),
    "table": TABLE.encode(),
    "table with a rule": f"| | |\r\n|---|---|\r\n{TABLE}".encode("utf-8-sig"),
}


def read_one(history, **fields):
    [run] = trainer_sync.read(save("run", history, **fields))
    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_or_pasted_form_gives_the_same_points(form):
    Path("state.txt").write_bytes(FORMS[form])
    [run] = trainer_sync.read("state.txt")
    assert (run.name, curves_in(run)) == ("state", curves_of(awkward()))


def outcome_of(text, block_bytes):
    Path("trainer_state.json").write_text(text)
    with mock.patch.object(log_history, "BLOCK_BYTES", block_bytes):
        try:
            [run] = trainer_sync.read("trainer_state.json")
        except TrainerSyncError as error:
            return str(error)
    return curves_in(run), repr((run.params, run.tags, run.texts, run.notes))


TRICKY = {
    "best": {"a": [{"step": 1}]},
    "log_history": [
        *awkward(),
        *({"step": 101, "text": '},\n    {"step": 1}, {', "boxes": [{"a": at}, {"a": None}]} for at in range(5)),
        {"loss": 2**60 + 1},
    ],
    "max_steps": 200,
    "later": [{"step": 7, "loss": 1}] * 30,
}


@pytest.mark.parametrize("layout", [{"indent": 2}, {"indent": 0}, {}, {"separators": (",", ":")}], ids=str)
def test_a_large_state_is_read_in_blocks_and_gives_the_same_run(layout):
    text = json.dumps(TRICKY, **layout)
    whole = outcome_of(text, len(text))
    assert whole[0]["train/loss"][:-1] == curves_of(awkward())["train/loss"]
    with mock.patch.object(state, "read_json", side_effect=AssertionError("read whole")):
        assert [outcome_of(text, size) for size in (128, 150, 333)] == [whole] * 3


@pytest.mark.parametrize("form", ['{{"old": {0}, "log_history": []}}', "{0} and more", "```\n{0}\n```", "[{0}]"])
def test_a_history_that_is_not_the_states_own_is_not_taken_for_it(form):
    text = form.format(CLEAN)
    assert outcome_of(text, 128) == outcome_of(text, len(text))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 40), st.sampled_from(["", *'{}[],"', "], [", '], "log_history": [']))
def test_damage_has_the_same_effect_on_a_large_state(at, length, patch):
    text = CLEAN[:at] + patch + CLEAN[at + length :]
    assert outcome_of(text, 128) == outcome_of(text, len(text))


def test_a_state_that_is_rewritten_between_two_blocks_is_read_again(monkeypatch):
    row_blocks, newer = log_history.row_blocks, rows(300, seed=1)

    def overtaken(*arguments):
        yield from row_blocks(*arguments)
        save(".", newer)

    monkeypatch.setattr(log_history, "row_blocks", overtaken)
    assert outcome_of(CLEAN, 128)[0] == curves_of(newer)


def test_splits_follow_the_trainers_rule_and_no_cleverer_one():
    run = read_one([{"step": 1, "val/ratio": 1, "train/acc": 1, "train_loss": 1, "eval_a/b": 1, "test_f1": 1}])
    assert run.metrics == [
        Metric("train", "val/ratio"),
        Metric("train", "train/acc"),
        Metric("train", "train_loss"),
        Metric("eval", "a/b"),
        Metric("test", "f1"),
    ]


def test_records_have_their_step_epoch_and_values():
    records = list(read_one(rows(5)).history)
    assert [(record.step, record.epoch) for record in records[-2:]] == [(5, 0.5), (5, 0.5)]
    assert records[-1].values == {"train/epoch": 0.5, "eval/loss": 2 / 7}


def test_odd_values_become_points_text_or_a_note():
    values = {"dict": {"a": {"b": 2}}, "yes": True, "spelled": "1e-3", "nan": "NaN", "big": 10**21 + 1, "huge": 10**400}
    run = read_one([{"step": 61010, **values, "null": None, "list": [1], "text": "2h:10m", "under": "1_0"}])
    assert next(iter(run.history)).values == pytest.approx(
        {f"train/{name}": value for name, value in [("dict/a/b", 2), ("yes", 1), ("spelled", 0.001), ("nan", math.nan)]}
        | {"train/big": 1e21, "train/huge": math.inf},
        nan_ok=True,
    )
    assert run.texts == [(61010, "train/list", [1]), (61010, "train/text", "2h:10m"), (61010, "train/under", "1_0")]
    assert {"1 null value left out", "2 large integers rounded to float64"} <= set(run.notes)


def test_a_flattened_dict_never_joins_a_key_of_the_same_name():
    run = read_one([{"step": 1, "a": {"b": 1}}, {"step": 2, "a": {"b": 2}, "a/b": 9}])
    assert curves_in(run) == {"train/a/b": [(1, "1.0"), (2, "2.0")], "train/a/b_2": [(2, "9.0")]}


def test_a_row_without_a_step_takes_the_one_before_and_no_epoch_is_invented():
    run = read_one([{"step": "4", "loss": 1}, {"eval_loss": 2}, {"step": 6.0, "loss": 3}])
    assert curves_in(run) == {"train/loss": [(4, "1.0"), (6, "3.0")], "eval/loss": [(4, "2.0")]}
    assert "1 row without a step, put at the step of the row before" in run.notes


@pytest.mark.parametrize(
    ("history", "fields", "status"),
    [
        (rows(5), {}, "incomplete"),
        (rows(5), {"max_steps": 5}, "finished"),
        (rows(5), {"stateful_callbacks": {"TrainerControl": {"args": {"should_training_stop": True}}}}, "finished"),
        ([*rows(5), {"step": 5, "train_runtime": 3, "total_flos": 1}], {}, "finished"),
        ([{"step": 5, "loss": 1, "train_runtime": 3, "total_flos": 1}], {}, "incomplete"),
    ],
)
def test_a_run_is_finished_at_its_goal_after_an_early_stop_or_with_a_closing_row(history, fields, status):
    assert read_one(history, **fields).status == status


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN[:300], "is cut off"),
        ("", "is empty"),
        ('{"hidden_size": 16}', "is not a Trainer state"),
        ("[1, 2]", "is not a Trainer state"),
        ('{"log_history": [3]}', "row 1 of its history"),
        ('{"log_history": [{"step": 1.5}]}', "step 1.5"),
        ("step,loss\n1,2", "is not valid JSON"),
        (CLEAN + "\n" + CLEAN, "trailing characters"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ('{"log_history": ' + "[" * 5000, "limit of 200 levels"),
        (json.dumps({"log_history": [{str(key): 1 for key in range(100_001)}]}), "limit of 100,000 distinct metrics"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_refused_with_its_cause(content, cause):
    Path("bad.json").write_text(content)
    with pytest.raises(TrainerSyncError, match=f"bad.json.*{cause}"):
        trainer_sync.read("bad.json")


def test_a_file_past_the_size_limit_is_refused_unread():
    with Path("large.json").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(TrainerSyncError, match="3,072 MiB, and the limit is 2,048 MiB"):
        trainer_sync.read("large.json")


def arrives_or_is_refused(data):
    Path("any.json").write_bytes(data)
    tracker = MemoryTracker()
    [entry] = trainer_sync.push("any.json", tracker.exporter).runs
    # An exception that is not one of ours is reported with a pointer to --debug.
    assert "--debug" not in (entry.error or "")
    if entry.outcome == "created":
        [checked] = trainer_sync.verify("any.json", tracker.exporter).runs
        # This tracker holds no files, and so no texts.
        lost = {"texts"} if trainer_sync.read("any.json")[0].texts else set()
        assert {kind for kind, fates in checked.ledger.items() if "lost" in fates} == lost
        assert checked.outcome == ("different" if lost else "identical")


@settings(max_examples=200)
@given(st.integers(0, len(CLEAN)), st.binary(max_size=12), st.integers(0, 40))
def test_any_damage_to_a_state_gives_a_run_or_one_of_our_errors(at, noise, cut):
    arrives_or_is_refused(FORMS["clean"][:at] + noise + FORMS["clean"][at + cut :])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
KEYS = st.sampled_from(["epoch", "loss", "eval_runtime", "train_runtime", "total_flos", "eval_", "", "a", "a/"])
ROW = st.builds(lambda step, rest: {"step": step} | rest, st.integers(-3, 9) | JSON, st.dictionaries(KEYS, JSON))
FIELDS = st.sampled_from(["max_steps", "global_step", "best_model_checkpoint", "stateful_callbacks", "trial_params"])


@settings(max_examples=300)
@given(st.lists(ROW, max_size=5), st.dictionaries(FIELDS, JSON))
def test_any_json_in_a_state_gives_a_run_or_one_of_our_errors(history, fields):
    arrives_or_is_refused(json.dumps({"log_history": history} | fields).encode())


@pytest.mark.parametrize(("logged", "basis"), [(0, "estimated"), (3, "mixed"), (4, "logged")])
def test_times_are_called_logged_only_if_the_event_files_have_every_row(logged, basis):
    history = [{"step": step, "loss": 1 / step} for step in range(1, 5)]
    save("out", history)
    writer = EventFileWriter("out/runs/a")
    for row in history[:logged]:
        summary = Summary(value=[Summary.Value(tag="train/loss", simple_value=row["loss"])])
        writer.add_event(Event(step=row["step"], wall_time=1.7e9 + row["step"], summary=summary))
    writer.close()
    [run] = trainer_sync.read("trainer:out")
    assert run.tags["trainer-sync.times"] == basis
