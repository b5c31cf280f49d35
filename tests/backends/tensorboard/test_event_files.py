"""Our event encoder and reader, against TensorBoard's own classes."""

import io
import random
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.summary.writer.record_writer import RecordWriter

import trainer_sync
from tests.support import curves_in, curves_of, rows, save
from trainer_sync import History, Record, Run
from trainer_sync.backends.tensorboard import encoding, framing, reader
from trainer_sync.storage import place


def framed(payloads):
    stream = io.BytesIO()
    for payload in payloads:
        RecordWriter(stream).write(payload)
    return stream.getvalue()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


NAMES = st.sampled_from(["a", "train/loss", "损失", "x" * 200])
RECORDS = st.builds(
    Record,
    st.integers(-2, 300) | st.integers(-(2**63), 2**63 - 1),
    st.integers(1, 2**42),
    st.dictionaries(NAMES, st.floats(allow_nan=False) | st.just(float("nan")), min_size=1),
)


@given(st.lists(RECORDS, min_size=1, max_size=12))
def test_scalars_are_encoded_byte_for_byte_as_tensorboard_does_it(records):
    history = History.from_records(records)
    expected = []
    for record in history:
        with np.errstate(over="ignore"):
            values = [Summary.Value(tag=tag, simple_value=np.float32(value)) for tag, value in record.values.items()]
        event = Event(wall_time=record.time_ms / 1000, step=record.step, summary=Summary(value=values))
        exact = struct.pack(f"<{len(values)}d", *record.values.values())
        expected.append(event.SerializeToString() + varint(1000 << 3 | 2) + varint(len(exact)) + exact)
    assert encoding.scalar_records(history) == framed(expected)


def test_the_other_records_are_byte_for_byte_what_tensorboard_makes_of_them():
    params = {"rate": 0.5, "on": False, "name": "é", "nested": {"a": [1]}, "none": None}
    data = (
        encoding.version_record(1000)
        + encoding.params_records(Run(name="run", start_ms=1000), params, 1000)
        + encoding.status_record("finished", 2000)
        + encoding.layout_record(False, 1000)
    )
    events = [Event.FromString(payload) for payload in framing.payloads(io.BytesIO(data), len(data))]
    assert framed(event.SerializeToString() for event in events) == data
    _, [start], _, [end], [layout] = (event.summary.value for event in events)
    for kind, content in [
        (HParamsPluginData, start.metadata.plugin_data.content),
        (HParamsPluginData, end.metadata.plugin_data.content),
        (Layout, layout.tensor.string_val[0]),
    ]:
        message = kind.FromString(content)
        message.DiscardUnknownFields()
        assert message.SerializeToString(deterministic=True) == content
    hparams = HParamsPluginData.FromString(start.metadata.plugin_data.content).session_start_info.hparams
    assert {name: value.ListFields()[0][1] for name, value in hparams.items()} == {
        "rate": 0.5,
        "on": False,
        "name": "é",
        "nested.a": "[1]",
    }


def scalar(step, value, time=None):
    summary = Summary(value=[Summary.Value(tag="loss", simple_value=value)])
    return Event(wall_time=time or 1000 + step, step=step, summary=summary).SerializeToString()


def write(name, data):
    Path("logs").mkdir(exist_ok=True)
    Path("logs", f"events.out.tfevents.{name}").write_bytes(data)


def losses():
    [run] = trainer_sync.read("tensorboard:logs")
    return [(step, float(value)) for step, value in curves_in(run).get("loss", [])], "\n".join(run.notes)


WHOLE = [(step, step / 4) for step in range(1, 21)]
FILE = framed(scalar(*point) for point in WHOLE)


@settings(max_examples=250)
@given(st.integers(0, len(FILE) - 1), st.integers(0, 255))
def test_a_file_cut_or_damaged_anywhere_gives_its_whole_records_and_a_note(at, flip):
    write("1", FILE[:at] + (bytes([FILE[at] ^ flip]) + FILE[at + 1 :] if flip else b""))
    points, said = losses()
    whole_records, rest = divmod(at, len(FILE) // len(WHOLE))
    assert points == WHOLE[:whole_records] + (WHOLE[whole_records + 1 :] if flip else [])
    assert ("at byte" in said) == bool(flip or rest)


@pytest.mark.parametrize("hole", [0, 2**14 - 50, 40_000])
def test_a_record_that_a_crash_cut_short_and_a_restart_appended_to_costs_that_record_alone(hole):
    record = len(FILE) // len(WHOLE)
    for kept in range(1, record):
        write("1", FILE[: 5 * record + kept] + bytes(hole) + FILE[6 * record :])
        points, said = losses()
        assert points == WHOLE[:5] + WHOLE[6:]
        assert f"damaged in 1 place, first at byte {5 * record}" in said


def test_a_torn_record_that_claims_more_than_the_file_holds_hides_nothing_after_it():
    write("1", framed([bytes(100_000)])[:50] + FILE)
    assert losses()[0] == WHOLE


@given(st.lists(st.tuples(st.sampled_from([0, 1, 128, 129, -1]), NAMES, st.floats(width=32, allow_nan=False))))
def test_one_event_a_value_is_read_as_it_was_written(logged):
    events = (
        Event(wall_time=1000 + at, step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=value)]))
        for at, (step, tag, value) in enumerate(logged)
    )
    write("1", framed(event.SerializeToString() for event in events))
    [run] = trainer_sync.read("tensorboard:logs")
    assert list(run.history) == [Record(s, 1000 * (1000 + at), {tag: v}) for at, (s, tag, v) in enumerate(logged)]


def test_a_length_that_claims_gigabytes_allocates_nothing():
    write("1", FILE + framing._head(900 * 2**20) + b"short")
    losses()
    tracemalloc.start()
    points, said = losses()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (points, "cut off" in said) == (WHOLE, True)
    assert peak < 16 * 2**20


def test_files_are_read_in_the_order_of_writing_and_a_copy_counts_once():
    write("9", framed([scalar(1, 1)]))
    write("10", framed([scalar(2, 2)]))
    write("9 (copy)", framed([scalar(1, 1)]))
    assert losses() == ([(1, 1), (2, 2)], "1 copy of an event file left out")


@pytest.mark.parametrize("marked", [True, False])
def test_a_restart_voids_earlier_points_only_if_its_writer_says_so(marked):
    write("1", framed(scalar(step, step) for step in (1, 2, 3)))
    marker = Event(wall_time=2000, step=2, session_log=SessionLog(status=SessionLog.START)).SerializeToString()
    write("2", framed([marker] * marked + [scalar(2, 20, time=2001)]))
    points, said = losses()
    assert points == ([(1, 1), (2, 20)] if marked else [(1, 1), (2, 2), (3, 3), (2, 20)])
    assert ("2 points left out" in said) == marked


def test_lost_event_files_are_noticed_and_written_again():
    trainer_sync.push(save("out", rows(6)), "tensorboard")
    [file] = Path("tensorboard/out").glob("*tfevents*")
    file.write_bytes(file.read_bytes()[:-300])
    assert trainer_sync.verify("out", "tensorboard").runs[0].outcome == "different"
    assert trainer_sync.push("out", "tensorboard").runs[0].outcome == "extended"
    assert curves_in(trainer_sync.read("tensorboard")[0]) == curves_of(rows(6))


def test_another_run_whose_file_has_the_same_name_is_not_taken_for_the_original():
    write("1", framed([scalar(1, 1, time=1000.25)]))
    Path("board").mkdir()
    Path("logs").rename("board/logs")
    write("1", framed([scalar(1, 2, time=1000.5)]))
    assert trainer_sync.push("logs", "tensorboard:board").runs[0].outcome == "created"
    assert trainer_sync.push("board/logs", "tensorboard:board").runs[0].outcome == "unchanged"


@pytest.mark.parametrize("seed", range(4))
def test_scalars_that_are_decoded_in_bulk_are_those_that_protobuf_gives(seed, monkeypatch):
    chance, events, now = random.Random(seed), [], 1.7e9
    for number in range(1500):
        step = chance.choice([0, -3, number - 1, 2**40]) if chance.random() < 0.01 else number
        tags = ["train/loss", "train/epoch", "lr"]
        if chance.random() < 0.01:
            tags.append(chance.choice(["lr", "train/train_runtime", f"new{number}"]))
        for tag in tags:
            now += chance.choice([0.5, -0.5]) if chance.random() < 0.002 else 0.002
            event = Event(wall_time=float("nan") if chance.random() < 0.001 else now, step=step)
            event.summary.value.add(tag=tag, simple_value=chance.choice([chance.random(), 0, float("nan")]))
            events.append(event)
    file = place("events.out.tfevents.1")
    file.write(b"".join(framing.frame(event.SerializeToString()) for event in events) + b"cut")
    monkeypatch.setattr(reader, "_BATCH_SCALARS", 1000)
    monkeypatch.setattr(reader, "WORTH_ARRAYS", 20)
    plain = reader.EventReader()
    for event in events:
        plain.event(event, False)
    assert repr(list(reader.read_event_file(file).history)) == repr(list(plain._finish().history))
