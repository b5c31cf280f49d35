"""W&B run folders of the kinds that people have, and what it costs to add to one of ours."""

import io
import json
import shutil
import struct
import zlib
from pathlib import Path

import pytest

import trainer_sync
from tests.support import closing, curves_in, curves_of, outcomes, rows, save, snapshot
from trainer_sync.backends.wandb.offline import framing, reader
from trainer_sync.backends.wandb.offline.exporter import OfflineExporter
from trainer_sync.backends.wandb.sdk import record_class
from trainer_sync.model import INDEX
from trainer_sync.storage import place


def records(logged, *, project="p", start=0, features=(), axes=()):
    make = record_class()
    run = {"run_id": "x", "project": project, "start_time": {"seconds": 1_700_000_000 + start}}
    yield make(run=run | {"telemetry": {"feature": dict.fromkeys(features, True)}})
    yield from (make(metric={"glob_name": glob, "step_metric": axis}) for glob, axis in axes)
    for at, row in enumerate(logged):
        row = {"_step": at, "_timestamp": 1_700_000_000 + start + at} | row
        yield make(history={"item": [{"key": key, "value_json": json.dumps(value)} for key, value in row.items()]})
    yield make(exit={})


def write(folder, logged, **options):
    file = Path("wandb", folder, "run-x.wandb")
    file.parent.mkdir(parents=True)
    file.write_bytes(b"".join(framing.framed(record.SerializeToString() for record in records(logged, **options))))
    return file


def steps():
    [run] = trainer_sync.read("wandb-offline:.")
    return {name: run.history.curve(name)[0].tolist() for name in run.history.names}


def in_blocks_after_the_header(payloads):
    body = b""
    for rest in payloads:
        begun = False
        while rest:
            if (room := -len(body) % 32768 or 32768) < 7:
                body, room = body + bytes(room), 32768
            piece, rest = rest[: room - 7], rest[room - 7 :]
            kind = {(False, False): 1, (False, True): 2, (True, True): 3, (True, False): 4}[begun, bool(rest)]
            body, begun = body + struct.pack("<IHB", zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece, True
    return framing.HEADER + b"\0" + body


@pytest.mark.parametrize("first", [100, *range(32_745, 32_765), 70_000])
def test_blocks_may_be_counted_from_after_the_header_wherever_the_first_one_ends(first):
    payloads = [b"a" * first, b"b" * 40_000, b"c" * 30_000, b"d"]
    Path("file").write_bytes(in_blocks_after_the_header(payloads))
    with Path("file").open("rb") as file:
        assert list(framing.payloads(file)) == payloads


@pytest.mark.parametrize("first", range(32_725, 32_760, 3))
def test_the_end_of_a_file_is_read_across_the_edge_of_a_block(first):
    file = io.BytesIO(b"".join(framing.framed([bytes(first), last := b"the very last record"])))
    assert framing.last_bytes(file, len(last)) == last


def test_a_counter_that_starts_again_in_a_resumed_folder_counts_on_and_a_copy_adds_nothing():
    write("offline-run-1-x", [{"loss": 3}, {"loss": 2}])
    assert outcomes(trainer_sync.push("wandb-offline:.", "tensorboard")) == ["created"]
    resumed = write("offline-run-2-x", [{"loss": 1}, {"loss": 0}], start=100)
    shutil.copytree(resumed.parent, f"{resumed.parent} copy")
    shutil.copy(resumed, resumed.with_name("run-x (1).wandb"))
    assert steps() == {"loss": [0, 1, 2, 3]}
    report = trainer_sync.push("wandb-offline:.", "tensorboard")
    assert outcomes(report) == ["extended"]
    assert sum("counts its rows from 0 again" in note for note in report.runs[0].notes) == 1


@pytest.mark.parametrize(("chosen", "features"), [([0, 10], ["set_step_log"]), ([10, 20], [])])
def test_steps_that_a_resumed_run_has_chosen_stay_as_they_are(chosen, features):
    write("offline-run-1-x", [{"_step": step, "loss": 1} for step in (0, 10)], features=features)
    write("offline-run-2-x", [{"_step": step, "loss": 2} for step in chosen], start=100, features=features)
    assert steps() == {"loss": [0, 10, *chosen]}


def test_rows_from_tensorboard_keep_its_steps_and_the_runs_own_rows_keep_theirs():
    logged = [{"own": 1}, {"reward": 1, "global_step": 1000}, {"own": 2}, {"reward": 2, "global_step": 2000}]
    write("offline-run-1-x", logged, features=["tensorboard_sync"])
    assert steps() == {"own": [0, 2], "reward": [1000, 2000]}


def test_keras_folders_have_steps_of_their_own_and_are_no_trainers_run():
    logged = [
        {"train/loss": 1, "train/global_step": 50, "global_step": 50},
        {"validation/loss": 1, "validation/global_step": 2, "global_step": 50},
    ]
    write("offline-run-1-x", logged, features=["tensorboard_patch"])
    assert steps() == {"train/loss": [50], "validation/loss": [2]}


def test_without_tensorboard_a_metric_named_global_step_is_a_metric():
    write("offline-run-1-x", [{"loss": 1, "global_step": 1000}])
    assert steps() == {"loss": [0], "global_step": [0]}


def test_a_further_folder_is_written_without_reading_a_row_and_has_the_whole_summary(monkeypatch):
    scores = {"test_results.json": {"test_f1": 0.25}}
    trainer_sync.push(save("out", rows(5), side=scores), "wandb-offline")
    with monkeypatch.context() as patch:
        patch.setattr(reader, "_rows", lambda *_: pytest.fail("rows were read"))
        assert outcomes(trainer_sync.push(save("out", rows(7), side=scores), "wandb-offline")) == ["extended"]
    trainer_sync.push(save("out", [*rows(7), closing(7)], side=scores), "wandb-offline")
    [files] = reader.find_runs(trainer_sync.toolkit.place("wandb"), trainer_sync.contract.Scope())
    assert files.read_rows()[1].history.steps.tolist() == list(range(9))
    summary = reader.RunFiles(files.info, files.files[1:2]).read_rows()[0].summary
    assert (summary["test/f1"], summary["eval/loss"], summary["train/loss"]) == (0.25, 2 / 7, 1 / 9)
    assert curves_in(files.read()) == curves_of([*rows(7), closing(7)])


def test_a_folder_with_a_damaged_description_fails_alone():
    write("offline-run-1-x", [{"loss": 1}])
    make = record_class()
    config = {"update": [{"key": "trainer_sync", "value_json": json.dumps('{"version":1,"name":"bad"')}]}
    record = make(run={"run_id": "y", "project": "huggingface", "display_name": "bad", "config": config})
    Path("wandb/offline-run-1-y").mkdir()
    Path("wandb/offline-run-1-y/run-y.wandb").write_bytes(b"".join(framing.framed([record.SerializeToString()])))
    assert sorted(entry.outcome for entry in trainer_sync.push("wandb-offline:.", "tensorboard").runs) == [
        "created",
        "failed",
    ]
    report = trainer_sync.push([save("bad", rows(1)), save("good", rows(1, seed=1))], "wandb-offline")
    assert {entry.name: entry.outcome for entry in report.runs} == {"bad": "failed", "good": "created"}


def test_what_finder_and_explorer_leave_in_a_store_is_no_run_and_no_file_of_one():
    trainer_sync.push(save("out", rows(2)), "wandb-offline:store", files=True)
    [folder] = Path("store/wandb").glob("offline-run-*")
    [file] = folder.glob("*.wandb")
    for stray in (
        f"._{file.name}",
        f"../._{file.name}",
        "../.DS_Store",
        "files/Thumbs.db",
        "files/._trainer_state.json",
    ):
        (folder / stray).write_bytes(b"\0\5\26\7")
    assert outcomes(trainer_sync.push(save("out", rows(4)), "wandb-offline:store")) == ["extended"]
    report = trainer_sync.push("store", "wandb-offline:copy", files=True)
    assert outcomes(report) == ["created"]
    [files] = Path("copy").glob("wandb/*/files")
    assert {file.relative_to(files).as_posix() for file in snapshot(files)} == {"trainer_state.json", INDEX}
    assert [curves_in(run) for run in trainer_sync.read("copy")] == [curves_of(rows(4))]


def nested_run(logged):
    write("offline-run-1", logged)
    [run] = trainer_sync.read("wandb-offline:.")
    curves = {name: [part.tolist() for part in run.history.curve(name)] for name in run.history.names}
    return curves, [note.kind for note in run.notes]


def test_a_nested_value_that_the_sdk_has_filled_into_a_row_yields_to_the_flat_one():
    logged = [{"t": {"step": 10}}, {"t": {"step": 10}, "t.step": 20}, {"t": {"step": 30}}]
    assert nested_run(logged) == ({"t.step": [[0, 1, 2], [10, 20, 30]]}, [])


def test_a_nested_key_and_its_dotted_form_are_one_curve():
    logged = [{"val": {"acc": 0.1}}, {"val.acc": 0.2}, {"val": {"acc": 0.3}}]
    assert nested_run(logged) == ({"val.acc": [[0, 1, 2], [0.1, 0.2, 0.3]]}, [])


def test_a_row_with_both_forms_keeps_them_apart_with_a_note():
    logged = [{"val": {"acc": 0.1}}, {"val.acc": 0.2, "val": {"acc": 0.3}}]
    assert nested_run(logged) == ({"val.acc": [[1], [0.2]], "val.acc_2": [[0, 1], [0.1, 0.3]]}, ["nested_key_apart"])


def entities():
    return sorted(reader.read_head(place(str(file))).entity or "" for file in Path("wandb").glob("*/*.wandb"))


def test_offline_another_entity_is_another_place(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    save("out", rows(3))
    assert outcomes(trainer_sync.push("out", "wandb:wrong/p")) == ["created"]
    assert outcomes(trainer_sync.verify("out", "wandb:right/p")) == ["missing"]
    pushed = [outcomes(trainer_sync.push("out", f"wandb:{to}")) for to in ("right/p", "right/p", "p")]
    assert (pushed, entities()) == ([["created"], ["unchanged"], ["created"]], ["", "right", "wrong"])


def test_offline_two_entities_in_one_command_are_refused_and_neither_is_dropped(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with pytest.raises(trainer_sync.UsageError, match="shares its folder"):
        trainer_sync.push(save("out", rows(3)), ["wandb:a/p", "wandb:b/p"])


def test_a_further_folder_keeps_the_runs_entity(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    trainer_sync.push(save("out", rows(3)), "wandb:team/p")
    assert outcomes(trainer_sync.push(save("out", rows(5)), "wandb-offline:.", project="p")) == ["extended"]
    assert entities() == ["team", "team"]


def test_a_run_is_read_in_its_own_project_although_one_that_is_listed_later_has_its_id():
    for start, project in enumerate("ab"):
        write(f"offline-run-{start}-x", [{project: 1}], project=project, start=start)
    exporter = OfflineExporter(".")
    listed = [held for project in "ab" for held in exporter.find(project)]
    assert [(held.id, *exporter.read(held.id).history.names) for held in listed] == [("x", "a"), ("x", "b")]


def test_two_jobs_whose_live_runs_have_one_id_in_two_projects_are_both_skipped():
    jobs = []
    for start, project in enumerate("ab"):
        logged = [{"loss": 1 / (step + start + 0.37), "step": step} for step in range(1, 13)]
        live = [{"train/loss": row["loss"], "train/global_step": row["step"]} for row in logged]
        write(f"offline-run-{start}-x", live, project=project, start=start)
        [job] = trainer_sync.read(save(project, logged))
        jobs.append(job.replace(project=project))
    assert outcomes(trainer_sync.push(jobs, "wandb-offline:.")) == ["skipped", "skipped"]
