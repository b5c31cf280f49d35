"""Images, audio, histograms, text and tables in event files, written and read back with the real libraries."""

import html
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.audio.plugin_data_pb2 import AudioPluginData
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_ndarray, make_tensor_proto
from tensorboardX import SummaryWriter

import trainer_sync
from tests.support import notes, outcomes, rows, save
from trainer_sync.backends.tensorboard import framing, values
from trainer_sync.backends.tensorboard.source import TensorBoardSource
from trainer_sync.contract import Asset, Scope
from trainer_sync.storage import Place
from trainer_sync.testing.assets import attach, every_kind, png, wav
from trainer_sync.toolkit import as_bytes, as_json


def event(step, *values, time=None):
    return Event(wall_time=time or 1000 + step, step=step, summary=Summary(value=values))


def scalar(step, value=1.0, tag="loss", time=None):
    return event(step, {"tag": tag, "simple_value": value}, time=time)


def image(step, data, tag="picture", time=None):
    return event(step, {"tag": tag, "image": {"encoded_image_string": data}}, time=time)


def tensor(tag, plugin, content, description=""):
    metadata = {"plugin_data": {"plugin_name": plugin}, "summary_description": description} if plugin else None
    return {"tag": tag, "metadata": metadata, "tensor": make_tensor_proto(content)}


def write(path, *events):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for each in events:
            file.write(framing.frame(each.SerializeToString()))
    return path


def listed(logdir):
    source = TensorBoardSource(logdir)
    [item] = source.discover(Scope())
    return source.assets(item)


def contents(logdir):
    return {asset.identity: as_bytes(asset.fetch(Path())) for asset in listed(logdir).assets}


def shown(folder):
    """What TensorBoard's own loader has: each tag's plugin, and its (step, value) pairs."""
    loaded = EventAccumulator(str(folder), tensor_size_guidance={}, size_guidance={"tensors": 0}).Reload()
    return {
        tag: (
            loaded.SummaryMetadata(tag).plugin_data.plugin_name,
            [(it.step, make_ndarray(it.tensor_proto).tolist()) for it in loaded.Tensors(tag)],
        )
        for tag in loaded.Tags()["tensors"]
    }


def archive_with(assets, **options):
    trainer_sync.push(save("out", rows(3)), "parquet:source", **options)
    attach(Path("source/_files", next(Path("source/_runs").iterdir()).stem), assets)
    return "parquet:source"


def pushed(assets, **options):
    report = trainer_sync.push(source := archive_with(assets, **options), "tensorboard:board", all=True)
    assert outcomes(verified := trainer_sync.verify(source, "tensorboard:board", all=True)) == ["identical"], notes(
        verified
    )
    return report


def missing(source, to="parquet:copy"):
    trainer_sync.push(source, to, all=True)
    return trainer_sync.verify(source, to, all=True).verdicts[0].missing


def test_both_encodings_are_read():
    cells = np.array([["prompt", "reward"], ["a|b\nc", "1"]], object)
    write(
        "logs/events.out.tfevents.1",
        image(1, png(1)),
        image(1, png(2)),
        event(1, {"tag": "clip", "audio": {"encoded_audio_string": wav(1)}}),
        event(2, tensor("grid", "images", [b"1", b"1", png(3), png(4)], "Two greys")),
        event(3, tensor("grid", None, [b"1", b"1", png(5)])),
        event(2, tensor("speech", "audio", [[wav(2), b"hello"]])),
        event(2, *histogram_pb("spread", [0, 1, 1, 2], 2).value, *text_pb("answer", "42").value),
        event(2, *text_pb("table", cells).value, *text_pb("lines", ["a", "b"]).value),
    )
    assert contents("logs") == {
        ("images", "picture", 1, 0): png(1),
        ("images", "picture", 1, 1): png(2),
        ("audio", "clip", 1, 0): wav(1),
        ("images", "grid", 2, 0): png(3),
        ("images", "grid", 2, 1): png(4),
        ("images", "grid", 3, 0): png(5),
        ("audio", "speech", 2, 0): wav(2),
        ("histograms", "spread", 2, 0): b'{"buckets":[[0.0,1.0,1.0],[1.0,2.0,3.0]]}',
        ("text", "answer", 2, 0): b"42",
        ("tables", "table", 2, 0): b'{"columns":["prompt","reward"],"data":[["a|b\\nc","1"]]}',
        ("text", "lines", 2, 0): b"a",
        ("text", "lines", 2, 1): b"b",
    }
    details = {(asset.name, asset.step): asset.details for asset in listed("logs").assets}
    assert details["grid", 3] == {"format": "png", "caption": "Two greys"}
    assert details["speech", 2] == {"format": "wav", "caption": "hello"}
    assert "not carried: audio (2), histograms (1), images (5), tables (1)" in notes(
        trainer_sync.push("logs", "parquet:numbers", carry="none")
    )
    trainer_sync.push("logs", "parquet:archive")
    trainer_sync.push("parquet:archive", "tensorboard:board")
    assert contents("board") == contents("logs")
    assert shown("board/logs")["table/text_summary"][1] == [(2, [[b"prompt", b"reward"], [b"a|b\nc", b"1"]])]


@pytest.mark.parametrize("bins", ["tensorflow", 7])
def test_a_histogram_of_limits_has_the_buckets_that_tensorboard_shows(bins):
    with SummaryWriter("logs") as writer:
        writer.add_histogram("weights", np.random.default_rng(0).normal(size=500), 4, bins)
    buckets = json.loads(contents("logs")["histograms", "weights", 4, 0])["buckets"]
    assert np.allclose(buckets, shown("logs")["weights"][1][0][1], rtol=1e-6)  # it converts to float32
    assert sum(count for *_, count in buckets) == 500


def test_copies_count_once_and_a_restart_voids_later_values():
    first = write("logs/events.out.tfevents.1", scalar(1), image(1, png(1)), image(2, png(2)), image(3, png(3)))
    shutil.copy(first, f"{first} (1)")
    restart = Event(wall_time=2000, step=2, session_log={"status": SessionLog.START})
    write("logs/events.out.tfevents.2", restart, image(2, png(9), time=2001))
    assert contents("logs") == {("images", "picture", 1, 0): png(1), ("images", "picture", 2, 0): png(9)}


def test_what_cannot_be_carried_is_counted_and_embeddings_are_files():
    with SummaryWriter("logs") as writer:
        writer.add_scalar("loss", 1, 1)
        writer.add_pr_curve("precision", np.array([0, 1]), np.array([0.2, 0.9]), 1)
        writer.add_embedding(np.eye(2), ["cat", "dog"], global_step=1)
    write("logs/events.out.tfevents.9", Event(graph_def=b"g"), event(1, tensor("x", "home-made", [1.0, 2.0])))
    Path("logs/model.ckpt").write_bytes(b"\0")
    assert "embeddings for the projector" in notes(trainer_sync.push("logs", "parquet:plain"))
    left = {"unknown": 2, "graphs": 1, "weights": 1}
    assert missing("logs") == left
    assert next(Path("copy/_files").glob("*/00001/default/metadata.tsv")).read_text() == "cat\ndog\n"
    Path("logs/00001/default/tensors.tsv").unlink()
    assert missing("logs") == left | {"files": 1}


def test_damage_is_named_and_the_values_around_it_arrive():
    file = write(
        "logs/events.out.tfevents.1", scalar(1), *(image(step, png(step)) for step in (1, 2, 3)), image(4, b"")
    )
    file.write_bytes(file.read_bytes().replace(png(2), png(7)))
    report = trainer_sync.push("logs", "tensorboard:board", all=True)
    assert "is damaged in 1 place" in notes(report)
    assert "All arrived but 1 asset: picture at step 4" in report.runs[0].error
    assert contents("board") == {("images", "picture", 1, 0): png(1), ("images", "picture", 3, 0): png(3)}
    assert missing("logs", "tensorboard:board") == {"points": 1, "unknown": 1, "images": 1}


def test_listing_keeps_no_content_in_memory():
    write("logs/events.out.tfevents.1", *(image(step, png(1) + bytes(500_000)) for step in range(100)))
    listed("logs")
    tracemalloc.start()
    found = listed("logs")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(asset.size for asset in found.assets) > 50_000_000 > 2.5 * peak


def test_tensorboard_loads_each_kind_under_its_plugin_and_the_history_stays_as_it_was():
    pushed(every_kind(2), tags={"team": "vision"})
    found = shown("board/out")
    assert found["samples/grid"] == (
        "images",
        [(step, [b"1", b"1", png(10 + step), png(20 + step)]) for step in (1, 2)],
    )
    assert found["samples/grid/captions/text_summary"][1][1] == (2, b"sample 1:\n\nstep 2")
    assert found["speech"] == ("audio", [(step, [wav(step)]) for step in (1, 2)])
    assert found["weights"][0] == "histograms" and np.allclose(found["weights"][1][1][1], [[-1, 0.1, 3], [0.1, 3, 5]])
    assert found["answer/text_summary"] == ("text", [(1, "奖励 1".encode()), (2, "奖励 2".encode())])
    assert found["completions/text_summary"][1][0][1][1] == [
        b"```\na|b\n<script>\n```",
        b"0.3333333333333333",
        b"(image)",
    ]
    assert found["system/gpu.0.gpu"] == ("scalars", [(0, pytest.approx(1.1)), (1, pytest.approx(2.1))])
    assert found["tags/text_summary"][1] == [
        (0, b'```json\n{\n  "team": "vision",\n  "trainer.progress": "3/100"\n}\n```')
    ]
    assert "report/text_summary" not in found
    loaded = EventAccumulator("board/out").Reload()
    assert (
        AudioPluginData.FromString(loaded.SummaryMetadata("speech").plugin_data.content).encoding == AudioPluginData.WAV
    )
    [ours], [theirs] = trainer_sync.read("board"), trainer_sync.read("out")
    assert (ours.history.names, ours.texts) == (theirs.history.names, [])


def test_notes_and_tags_are_written_again_only_when_they_change():
    for file, team in (("a.txt", "a"), ("b.txt", "a"), ("b.txt", "b")):
        (save("out", rows(3)) / file).write_text("")
        trainer_sync.push("out", "tensorboard:board", tags={"team": team}, files=True)
    assert [text.split()[3] for _, text in shown("board/out")["tags/text_summary"][1]] == [b'"a",', b'"b",']


def test_a_system_curve_grows_without_doubling_and_a_further_image_joins_its_step():
    def assets(count):
        curve = as_json({"times_ms": [1000, 2000, 3000][:count], "values": [float("nan"), 0.1, 1e39][:count]})
        images = (Asset.of(png(at), kind="images", name="grid", step=1, position=at) for at in range(count))
        return [Asset.of(curve, kind="system", name="cpu"), *images]

    for count in (2, 3):
        assert "simpler form" not in notes(pushed(assets(count)))
    found = shown("board/out")
    assert [step for step, _ in found["system/cpu"][1]] == [0, 1, 2]
    assert found["grid"][1][-1] == (1, [b"1", b"1", png(0), png(1), png(2)])


def test_a_latecomer_at_an_earlier_step_is_a_plain_file_and_so_hides_no_later_step():
    images = [Asset.of(png(step), kind="images", name="grid", step=step) for step in (1, 2, 3)]
    pushed(images[1:2])
    assert "cannot show them: images (1)" in notes(pushed(images))
    assert [step for step, _ in shown("board/out")["grid"][1]] == [2, 3]


def test_an_asset_never_takes_the_tag_of_a_curve_or_of_another_kind():
    histogram = as_json({"buckets": [[0.0, 1.0, 2.0]]})
    pushed(
        [
            Asset.of(png(1), kind="images", name="train/loss", step=1),
            Asset.of(histogram, kind="histograms", name="both", step=1),
            Asset.of(png(1), kind="images", name="both", step=1),
            Asset.of(b"mine", kind="text", name="params", step=0),
        ]
    )
    plugins = {tag: plugin for tag, (plugin, _) in shown("board/out").items()}
    wanted = {"train/loss": "scalars", "train/loss/images": "images", "both": "histograms", "both/images": "images"}
    assert plugins.items() >= (wanted | {"params/text/text_summary": "text"}).items()


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("images", b"<svg/>"),
        ("audio", b"ID3"),
        ("text", b"\xff"),
        ("tables", b'{"columns":["a"],"data":[[1,2]]}'),
        ("tables", b'{"columns":["a"],"data":[["\\ud83d"]]}'),
        ("tables", b"[]"),
        ("histograms", b'{"buckets":[[null,1,1]]}'),
    ],
)
def test_what_tensorboard_cannot_show_is_a_plain_file(kind, content):
    assert f"cannot show them: {kind} (1)" in notes(pushed([Asset.of(content, kind=kind, name="odd", step=1)]))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("ab1 _*`<>&#-+.[]()!\\|~=\n", max_size=12))
def test_a_cell_is_rendered_as_the_text_that_it_is(cell):
    rendered = html.unescape(re.sub(r"</?(p|pre|code)>", "", markdown_to_safe_html(values.fenced(cell))))
    assert rendered.split() == cell.split()


def test_verify_sees_an_image_of_other_bytes_and_a_push_repairs_a_cut_file():
    pushed(every_kind(2))
    [file] = Path("board/out").glob("events*")
    whole = file.read_bytes()
    file.write_bytes(whole.replace(png(21), png(22)))
    assert trainer_sync.verify("parquet:source", "tensorboard:board", all=True).verdicts[0].missing["images"]
    file.write_bytes(whole[: whole.index(png(21))])
    assert missing("parquet:source", "tensorboard:board") == {}


def test_a_secret_in_a_text_is_masked():
    write("logs/events.out.tfevents.1", scalar(1), event(1, *text_pb("command", "login hf_" + "Ab1" * 12).value))
    assert missing("logs", "tensorboard:board") == {}
    assert not any(b"Ab1Ab1" in file.read_bytes() for file in Path("board").rglob("*") if file.is_file())


def test_a_second_push_reads_no_content_and_a_large_file_reports_its_progress(monkeypatch):
    from trainer_sync.pipeline.commands import transfer

    source = archive_with([Asset.of(bytes(3 * 2**20), kind="video", name="rollout", step=1), *every_kind(1)[:1]])
    heard, sending = [], transfer._report_progress
    monkeypatch.setattr(transfer, "_report_progress", lambda *given: (heard.append(given[-1]), sending(*given)))
    trainer_sync.push(source, "tensorboard:board", all=True)
    assert {len(png(1)) + blocks * 2**20 for blocks in (1, 2, 3)} <= set(heard) and heard == sorted(heard)

    fetched, fetch = [], Place.fetch
    monkeypatch.setattr(Place, "fetch", lambda file, folder: (fetched.append(file.name), fetch(file, folder))[1])
    assert outcomes(trainer_sync.push(source, "tensorboard:board", all=True)) == ["unchanged"]
    assert set(fetched) == {"assets.jsonl"}
