"""What a resume, a rollback, a branch and a correction do to a copy, with and without taking points back in place."""

import json
import os
import pickle
import shutil
from itertools import count
from pathlib import Path

import pytest

import trainer_sync
from tests.attempts import TABLE, abandoned_in
from tests.consoles import Job
from tests.network import Server
from tests.support import closing, outcomes, rows, save
from trainer_sync.contract import History, PermanentError, Record
from trainer_sync.model import Attempt, Rounding
from trainer_sync.model.attempt import attempts_table, parse_attempts

clock = count(1_700_000_000, 60)


class Store:
    def __init__(self, **abilities):
        self.server = Server(**{"files": True} | abilities)
        self.to, self.runs = self.server.machine(), self.server.tracker.runs

    def push(self, source, **options):
        return trainer_sync.push(source, self.to, **options)

    @property
    def present(self):
        return [stored for stored in self.runs.values() if not stored.run.manifest.superseded]

    def curves(self, name="train/loss"):
        runs = (sorted(stored.records, key=lambda record: record.time_ms) for stored in self.present)
        return [[(it.step, it.values[name]) for it in records if name in it.values] for records in runs]

    def abandoned_steps(self, report, name="train/loss"):
        return [step for step, _ in abandoned_in(self.to, report.runs[0]).get(name, [])]


@pytest.fixture(params=[True, False], ids=["in place", "fresh copy"])
def store(request):
    return Store(retracts=request.param)


def later(path):
    os.utime(path, (next(clock),) * 2)
    return path


def checkpoint(folder, history, side=None, **arguments):
    saved = save(Path(folder, f"checkpoint-{history[-1]['step']}"), history, side=side, save_steps=10)
    (saved / "training_args.bin").write_bytes(pickle.dumps({"output_dir": str(folder), "seed": 1} | arguments))
    later(saved / "trainer_state.json")
    return saved


def log(path, history):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in history))
    later(path)


def losses(history):
    return [(row["step"], row["loss"]) for row in history if "loss" in row]


def timed(history, seconds):
    return [row | {"eval_runtime": seconds} if "eval_loss" in row else row for row in history]


def kinds(report):
    return {note.kind for entry in report.runs for note in entry.note_details}


def killed_at_17(store, folder="out", **timing):
    history = timed(rows(17), **timing) if timing else rows(17)
    checkpoint(folder, history[:12])
    log(f"{folder}/log.jsonl", history)
    assert outcomes(store.push(folder)) == ["created"]
    return history


def test_a_source_that_has_merely_shrunk_takes_nothing_back(store):
    killed_at_17(store)
    Path("out/log.jsonl").unlink()
    assert outcomes(store.push("out")) == ["unchanged"]
    assert store.curves() == [losses(rows(17))]


def test_a_rollback_past_a_pushed_checkpoint_is_a_new_run_that_names_its_origin(store):
    checkpoint("out", rows(20))
    [first] = store.push("out").runs
    shutil.rmtree("out")
    checkpoint("out", rows(30, bend=11))
    assert outcomes(store.push("out")) == ["forked"]
    assert store.curves() == [losses(rows(20)), losses(rows(30, bend=11))]
    tags = store.present[1].run.tags
    assert (tags["trainer-sync.forked_from"], tags["trainer-sync.forked_at_step"]) == (first.run_id, "11")


def test_a_fresh_start_with_the_same_seed_is_told_from_a_resume_by_its_timings(store):
    killed_at_17(store, seconds=1.5)
    shutil.rmtree("out")
    checkpoint("out", timed(rows(20, bend=11), 1.75))
    assert outcomes(store.push("out")) == ["forked"]
    assert store.curves() == [losses(rows(17)), losses(rows(20, bend=11))]


def test_a_backup_of_a_dead_attempt_does_not_take_the_living_one_back(store):
    killed_at_17(store)
    shutil.copytree("out", "backup", copy_function=shutil.copy)
    log("out/log.jsonl", rows(13, first=11, bend=11))
    store.push("out")
    shutil.rmtree("out")
    shutil.copytree("backup", "out", copy_function=shutil.copy)  # its files are now the newest
    assert outcomes(store.push("out")) == ["unchanged"]
    assert store.curves() == [losses(rows(13, bend=11))]
    assert outcomes(trainer_sync.verify("out", store.to)) == ["identical"]


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2], ids=["fresh times", "its own times"])
def test_nor_does_a_backup_in_another_place(store, copy):
    history = killed_at_17(store, seconds=1.5)
    shutil.copytree("out", "backup", copy_function=copy)
    log("out/log.jsonl", history[:12] + rows(13, first=11, bend=11))
    store.push("out")
    assert outcomes(store.push("backup")) == outcomes(store.push("out")) == ["unchanged"]
    assert store.curves() == [losses(rows(13, bend=11))]


@pytest.mark.parametrize("is_appended", [True, False])
def test_an_attempt_that_repeats_an_abandoned_ones_values_is_the_curve(store, is_appended):
    checkpoint("out", logged := rows(10))
    for last, seed in ((13, 1), (12, 2), (12, 3), (14, 1)):
        attempt = rows(last, first=11, seed=seed)
        log("out/log.jsonl", logged := (logged if is_appended else rows(10)) + attempt)
        store.push("out")
        assert store.curves() == [losses(rows(10) + attempt)]


def test_a_point_that_somebody_added_to_a_dead_attempts_curve_moves_with_a_warning():
    killed_at_17(store := Store(retracts=True))
    store.present[0].records.append(Record(16, 2 * 10**12, {"eval/loss": 9.0}))
    checkpoint("out", rows(20, bend=11))
    assert "added_points_abandoned" in kinds(report := store.push("out"))
    assert (16, 9.0) in abandoned_in(store.to, report.runs[0])["eval/loss"]


def test_a_rerun_that_stops_early_with_a_score_is_a_run_of_its_own(store):
    save("out", rows(40))
    store.push("out")
    save("out", [*rows(20), closing(20)], side={"test_results.json": {"test_f1": 0.9}})
    assert outcomes(store.push("out")) == ["forked"]
    assert store.curves("test/f1") == [[], [(20, 0.9)]]


def test_a_resume_that_stops_early_takes_back_what_lies_past_its_end(store):
    killed_at_17(store)
    save("out", [*rows(13), closing(13)])
    Path("out/log.jsonl").unlink()
    report = store.push("out")
    assert (outcomes(report), store.curves()) == (["extended"], [losses(rows(13))])
    assert store.abandoned_steps(report) == [14, 15, 16, 17]


def test_each_resume_evaluates_once_more_at_its_checkpoint(store):
    def attempt(last, value):
        return [{"step": 10, "epoch": 1.0, "eval_loss": value}, *rows(last, first=11, seed=value)]

    checkpoint("out", rows(10))
    log("out/log.jsonl", rows(10) + attempt(14, 1))
    store.push("out")
    Path("out/log.jsonl").unlink()
    checkpoint("out", whole := rows(10) + attempt(20, 2))
    assert outcomes(store.push("out")) == ["extended"]
    assert store.curves("eval/loss") == [[(row["step"], row["eval_loss"]) for row in whole if "eval_loss" in row]]


def test_a_restarted_token_counter_is_corrected_and_makes_no_other_job(store):
    def counting(history, start):
        return [row | {"num_tokens": 100 * (row["step"] - start)} for row in history if "loss" in row]

    checkpoint("out", counting(rows(10), 0))
    log("out/log.jsonl", counting(rows(17), 0))
    store.push("out")
    checkpoint("out", counting(rows(10), 0) + counting(rows(20, first=11), 10))
    assert outcomes(store.push("out")) == ["extended"]
    assert [value for _, value in store.curves("train/num_tokens")[0]] == [100 * n for n in range(1, 11)] * 2


def test_a_metric_that_somebody_added_stays_when_points_are_taken_back():
    store = Store(retracts=True)
    killed_at_17(store)
    store.present[0].records.append(Record(15, 2 * 10**12, {"human/rating": 4.0}))
    checkpoint("out", rows(20, bend=11))
    store.push("out")
    assert (store.curves(), store.curves("human/rating")) == ([losses(rows(20, bend=11))], [[(15, 4.0)]])


@pytest.mark.parametrize("options", [{"rename": {"train/*": "fit/*"}}, {"keys": "trainer"}, {"exclude": "eval/*"}])
def test_points_are_taken_back_under_key_options(store, options):
    checkpoint("out", rows(10))
    log("out/log.jsonl", rows(17))
    store.push("out", **options)
    checkpoint("out", rows(20, bend=11))
    report = store.push("out", **options)
    name = "fit/loss" if "rename" in options else "loss" if "keys" in options else "train/loss"
    assert store.curves(name) == [losses(rows(20, bend=11))]
    assert ("eval/loss" in abandoned_in(store.to, report.runs[0])) == ("exclude" not in options)
    assert outcomes(store.push("out", **options)) == ["unchanged"]


def test_a_counter_that_restarts_is_called_a_poor_axis():
    save("out", [row | {"num_tokens": 100 * (row["step"] % 7)} for row in rows(10)])
    assert "counter_restarts" in [note.kind for note in trainer_sync.read("out", step_key="num_tokens")[0].notes]


def test_points_are_taken_back_on_another_axis(store):
    def counted(history):
        return [row | {"seen": 8 * row["step"]} for row in history]

    checkpoint("out", counted(rows(10)))
    log("out/log.jsonl", counted(rows(17)))
    store.push("out", step_key="seen")
    checkpoint("out", counted(rows(20, bend=11)))
    assert outcomes(store.push("out", step_key="seen")) == ["extended"]
    assert store.curves() == [[(8 * step, loss) for step, loss in losses(rows(20, bend=11))]]


class TestOldCopy:
    def resumed(self, store, edit=lambda stored: None):
        killed_at_17(store)
        edit(store.present[0])
        Path("out/log.jsonl").unlink()
        checkpoint("out", rows(20, bend=11))
        report = store.push("out", tags={"team": "a"})
        assert (outcomes(report), store.curves()) == (["extended"], [losses(rows(20, bend=11))])
        return report

    def test_it_goes_once_the_fresh_one_has_everything(self):
        self.resumed(store := Store())
        assert [stored.run.name for stored in store.runs.values()] == ["out"]

    def test_it_stays_and_is_tagged_if_somebody_has_added_to_it(self):
        report = self.resumed(store := Store(), lambda stored: stored.run.tags.update(review="odd spike"))
        old, _ = store.runs.values()
        assert old.run.tags["trainer-sync.superseded"] == report.runs[0].run_id
        assert outcomes(store.push("out")) == ["unchanged"]

    @pytest.mark.parametrize("retracts", [True, False])
    def test_it_stays_where_no_table_can_keep_the_abandoned_points(self, retracts):
        self.resumed(store := Store(retracts=retracts, files=False))
        assert [max(it.step for it in stored.records) for stored in store.runs.values()] == [17, 20]
        assert outcomes(trainer_sync.verify("out", store.to)) == ["identical"]

    def test_nothing_is_taken_back_while_the_table_is_refused(self, monkeypatch):
        def refuse(*_):
            raise PermanentError("No access to the file store.")

        monkeypatch.setattr("tests.network.Client.upload", refuse)
        self.resumed(store := Store(retracts=True))
        assert [max(it.step for it in stored.records) for stored in store.runs.values()] == [17, 20]

    @pytest.mark.parametrize("always_stays", [True, False])
    def test_one_that_somebody_has_tagged_is_named_names_the_present_copy_and_keeps_that(self, always_stays):
        killed_at_17(store := Store(keeps_superseded=always_stays))
        (old := store.present[0]).run.tags["review"] = "best"
        checkpoint("out", rows(20, bend=11))
        log("out/2.jsonl", rows(25, bend=11, first=11))
        assert "superseded_has_more" in kinds(store.push("out"))
        checkpoint("out", rows(20, bend=11) + rows(30, first=21, seed=3))
        store.push("out")
        assert old.run.tags["trainer-sync.superseded"] in store.runs
        before = set(store.runs)
        assert (outcomes(trainer_sync.remove("out", store.to)), set(store.runs)) == (["kept"], before)

    def test_remove_takes_it_too_unless_abandoned_points_would_be_lost(self):
        self.resumed(store := Store(keeps_superseded=True))
        assert outcomes(trainer_sync.remove("out", store.to)) == ["kept"]
        assert len(store.runs) == 2
        log("out/log.jsonl", rows(17))
        os.utime("out/log.jsonl", (1, 1))
        assert (outcomes(trainer_sync.remove("out", store.to)), store.runs) == (["removed"], {})


class TestTable:
    def test_replace_brings_it_along(self, store):
        killed_at_17(store)
        Path("out/log.jsonl").unlink()
        checkpoint("out", rows(20, bend=11))
        report = store.push("out", replace=True)
        assert (outcomes(report), store.abandoned_steps(report)) == (["replaced"], list(range(11, 18)))
        report = store.push("out", replace=True, name="again")
        assert (outcomes(report), store.abandoned_steps(report)) == (["replaced"], list(range(11, 18)))

    def test_replace_keeps_the_points_of_a_log_outside_that_has_since_been_overwritten(self, store):
        job = Job(evaluate=0).train(kill=38)
        later(Path(job.save("outputs/job", 20), "checkpoint-20/trainer_state.json"))
        later(job.write("slurm-1.out"))
        store.push("outputs/job")
        Path("slurm-1.out").write_text("")
        job.train(resume=20, seed=1).save("outputs/job")
        report = store.push("outputs/job", replace=True)
        assert (outcomes(report), store.abandoned_steps(report)) == (["replaced"], [25, 30, 35])

    def test_verify_misses_it_and_a_push_restores_it(self, store):
        killed_at_17(store)
        checkpoint("out", rows(20, bend=11))
        store.push("out")
        del store.present[0].files[TABLE]
        assert outcomes(trainer_sync.verify("out", store.to)) == ["different"]
        assert store.abandoned_steps(store.push("out")) == list(range(11, 18))

    def test_a_comment_in_it_stays_and_keeps_the_copy(self):
        killed_at_17(store := Store(retracts=True))
        checkpoint("out", rows(20, bend=11))
        log("out/2.jsonl", rows(25, bend=11, first=11))
        store.push("out")
        store.present[0].files[TABLE] += b"# a bad node\n"
        assert outcomes(trainer_sync.remove("out", store.to)) == ["kept"]
        checkpoint("out", rows(20, bend=11) + rows(30, first=21, seed=3))
        store.push("out")
        assert (len(store.runs), b"# a bad node\n2,21," in store.present[0].files[TABLE]) == (1, True)

    def test_a_mirror_of_the_copy_follows_the_resume(self, store):
        checkpoint("out", rows(10))
        log("out/log.jsonl", rows(17))
        for _ in range(2):
            trainer_sync.push("out", "parquet:archive")
            report = store.push("parquet:archive")
            Path("out/log.jsonl").unlink(missing_ok=True)
            checkpoint("out", rows(20, bend=11))
        assert (outcomes(report), store.curves()) == (["extended"], [losses(rows(20, bend=11))])
        assert store.abandoned_steps(report) == list(range(11, 18))
        assert trainer_sync.verify("parquet:archive", store.to, all=True).verdicts[0].everything

    def test_it_reads_back_exactly_and_no_name_is_a_formula(self):
        values = {"=cmd()": float("inf"), "'quoted": -0.0, 'a,"b"\n': 0.1 + 0.2}
        attempt = Attempt(History.from_records([Record(3, 7, values)]), (Rounding(3, 3, ".4g", "=cmd()"),))
        table = attempts_table([(1, attempt)])
        [found] = parse_attempts(table).values()
        assert (list(found.history), found.rounded) == (list(attempt.history), attempt.rounded)
        assert b",=" not in table


class TestCorrections:
    def scored(self, step, value):
        return checkpoint("out", rows(step), side={"eval_results.json": {"eval_accuracy": value}})

    def test_a_checkpoint_that_is_evaluated_again_has_one_score_and_the_old_one_is_kept(self, store):
        for step in (10, 20, 30):
            self.scored(step, step / 100)
        store.push("out")
        Path("out/checkpoint-20/eval_results.json").write_text('{"eval_accuracy": 0.9}')
        report = store.push("out")
        assert store.curves("eval/accuracy") == [[(10, 0.1), (20, 0.9), (30, 0.3)]]
        assert abandoned_in(store.to, report.runs[0]) == {"eval/accuracy": [(20, 0.2)]}
        assert len(store.runs) == 1

    def test_a_deleted_checkpoints_score_survives_a_correction(self):
        store = Store(retracts=True)
        for step in (10, 20, 30):
            self.scored(step, step / 100)
        store.push("out")
        shutil.rmtree("out/checkpoint-20")
        Path("out/checkpoint-10/eval_results.json").write_text('{"eval_accuracy": 0.9}')
        store.push("out")
        assert store.curves("eval/accuracy") == [[(10, 0.9), (20, 0.2), (30, 0.3)]]
        assert outcomes(store.push("out")) == ["unchanged"]

    @pytest.mark.parametrize("summary", [True, False])
    def test_a_final_score_that_is_evaluated_again_keeps_the_old_one(self, summary):
        store = Store(retracts=True, summary=summary)
        for value in (0.5, 0.75):
            report = store.push(save("out", [*rows(10), closing(10)], side={"test_results.json": {"test_f1": value}}))
        assert store.curves("test/f1") == [[] if summary else [(10, 0.75)]]
        assert abandoned_in(store.to, report.runs[0]) == {"test/f1": [(10, 0.5)]}

    def test_an_early_checkpoints_score_that_comes_late_is_put_in_its_place(self):
        store = Store(retracts=True)
        checkpoint("out", rows(10))
        self.scored(30, 0.3)
        store.push("out")
        Path("out/checkpoint-10/eval_results.json").write_text('{"eval_accuracy": 0.1}')
        store.push("out")
        steps = [record.step for record in sorted(store.present[0].records, key=lambda record: record.time_ms)]
        assert (steps, store.curves("eval/accuracy")) == (sorted(steps), [[(10, 0.1), (30, 0.3)]])

    def test_rounded_values_become_exact_only_where_that_takes_no_fresh_copy(self, store):
        job = Job().train(kill=38)
        job.save("out", 20)
        job.write("out/train.log")
        [first] = store.push("out").runs
        job.train(resume=20).save("out")
        [second] = store.push("out").runs
        assert second.run_id == first.run_id
        assert (store.curves() == [losses(job.rows)]) == store.server.retracts
        assert bool(store.present[0].run.manifest.rounded) != store.server.retracts

    @pytest.mark.parametrize("damage", [lambda it: it[:4] + it[8:], lambda it: it + it[4:8]], ids=["hole", "doubles"])
    def test_a_damaged_copy_is_mended_as_soon_as_it_is_read(self, store, damage):
        checkpoint("out", rows(20))
        store.push("out")
        store.present[0].records = damage(store.present[0].records)
        Path("out/config.json").write_text('{"layers": 2}')
        assert outcomes(store.push("out")) == ["extended"]
        assert store.curves() == [losses(rows(20))]


class TestNewFolder:
    def parent(self, store):
        return killed_at_17(store, "runs/1", seconds=1.5)[:12]

    def child(self, inherited, folder="runs/2", bend=11, **arguments):
        checkpoint(folder, history := inherited + timed(rows(20, first=11, bend=bend), 2.5), **arguments)
        return losses(history)

    @pytest.mark.parametrize("source", ["runs", "runs/2"])
    def test_inherited_timings_make_it_the_same_run(self, store, source):
        curve = self.child(self.parent(store))
        assert (outcomes(store.push(source)), store.curves()) == (["extended"], [curve])
        assert outcomes(store.push("runs/1")) == outcomes(store.push("runs")) == ["unchanged"]

    def test_the_old_folder_that_comes_last_adds_only_its_abandoned_points(self, store):
        history = timed(rows(17), 1.5)
        checkpoint("runs/1", history[:12])
        log("runs/1/log.jsonl", history)
        curve = self.child(history[:12])
        store.push("runs/2")
        report = store.push("runs/1")
        assert (store.curves(), store.abandoned_steps(report)) == ([curve], list(range(11, 18)))

    @pytest.mark.parametrize("source", ["runs", "runs/2"])
    @pytest.mark.parametrize("is_named", [True, False])
    def test_without_timings_it_takes_a_path_that_names_the_old_folder(self, store, source, is_named):
        killed_at_17(store, "runs/1")
        checkpoint("runs/2", rows(20, bend=11), resume_from_checkpoint="./runs/1/checkpoint-10" if is_named else None)
        store.push(source)
        assert len(store.present) == (1 if is_named else 2)

    @pytest.mark.parametrize("source", ["runs", "runs/2"])
    @pytest.mark.parametrize("difference", ["argument", "adapter", "parent goes on", "parent has ended"])
    def test_a_branch_is_a_run_of_its_own_that_names_its_origin(self, store, source, difference):
        Path("runs/1").mkdir(parents=True)
        Path("runs/1/adapter_config.json").write_text('{"r": 8}')
        inherited = self.parent(store)
        rank = {"adapter_config.json": {"r": 64 if difference == "adapter" else 8}}
        self.child(inherited, side=rank, seed=2 if difference == "argument" else 1)
        if difference == "parent goes on":
            log("runs/1/log.jsonl", timed(rows(19), 1.5))
        elif difference == "parent has ended":
            save("runs/1", [*timed(rows(17), 1.5), closing(17)])
        store.push("runs/1")
        assert outcomes(store.push(source))[-1] == "forked"
        first, second = store.runs
        assert store.runs[second].run.tags["trainer-sync.forked_from"] == first

    def test_of_two_children_the_one_that_began_first_goes_on(self, store):
        inherited = self.parent(store)
        heir, branch = self.child(inherited, "runs/9"), self.child(inherited, "runs/2", bend=14)
        assert sorted(outcomes(store.push("runs"))) == ["extended", "forked"]
        assert sorted(store.curves()) == sorted([heir, branch])
        assert [stored.run.name for stored in store.present if "trainer-sync.forked_from" in stored.run.tags] == ["2"]

    def test_show_has_one_run_under_the_first_folders_name(self, store):
        self.child(self.parent(store))
        assert [(run.name, run.history.highest_step) for run in trainer_sync.read("runs")] == [("1", 20)]


class TestLogsOutside:
    def killed(self, folder="outputs/job", log="slurm-1.out", seed=0):
        job = Job(seed=seed, evaluate=0).train(kill=38)
        later(Path(job.save(folder, 20), "checkpoint-20/trainer_state.json"))
        if log:
            later(job.write(log))
        return job

    def last_step(self, source="outputs/job", **options):
        [run] = trainer_sync.read(source, **options)
        return run.history.highest_step

    @pytest.mark.parametrize(("log", "step"), [("slurm-1.out", 35), ("outputs/job.o77", 35), ("elsewhere/1.out", 20)])
    def test_they_count_in_the_working_directory_and_above_the_source(self, log, step):
        self.killed(log=log)
        assert (self.last_step(), self.last_step(recover=False)) == (step, 20)

    def test_other_jobs_logs_add_nothing_and_are_not_mentioned(self):
        self.killed(log=None)
        self.killed("other/job", "slurm-2.out", seed=1)
        [run] = trainer_sync.read("outputs/job")
        assert (run.history.highest_step, [note.kind for note in run.notes]) == (20, ["times_estimated"])

    def test_one_from_before_the_checkpoint_is_of_an_earlier_job(self):
        self.killed()
        later("outputs/job/checkpoint-20/trainer_state.json")
        assert self.last_step() == 20

    def test_one_that_fits_an_unnamed_sibling_too_is_left_out_and_named(self):
        self.killed("outputs/twin", log=None)
        self.killed()
        [run] = trainer_sync.read("outputs/job")
        assert (run.history.highest_step, run.notes[-1].kind) == (20, "log_fits_several")

    def test_a_command_from_elsewhere_finds_them_through_the_copy(self, store, monkeypatch):
        self.killed("project/outputs/job", "project/slurm-1.out")
        with monkeypatch.context() as patch:
            patch.chdir("project")
            store.push("outputs/job", all=True)
        assert not any("slurm" in name for name in store.present[0].files)
        assert outcomes(store.push("project/outputs/job")) == ["unchanged"]
        assert outcomes(trainer_sync.remove("project/outputs/job", store.to)) == ["removed"]

    def test_one_that_has_every_attempt_gives_a_finished_run_its_abandoned_points(self):
        job = Job(evaluate=0).train(kill=38).train(resume=20, seed=1)
        later(job.write("slurm-1.out"))
        later(Path(job.save("outputs/job"), "trainer_state.json"))
        [run] = trainer_sync.read("outputs/job")
        assert [attempt.history.curve("train/loss")[0].tolist() for attempt in run.abandoned] == [[25, 30, 35]]

    def test_one_that_goes_on_after_a_finished_runs_end_extends_it(self):
        job = Job(evaluate=0).train()
        later(Path(job.save("outputs/job"), "trainer_state.json"))
        job.steps = 100
        later(job.train(resume=60, kill=77).write("slurm-1.out"))
        assert self.last_step() == 75

    def test_a_siblings_is_neither_a_runs_curve_nor_its_abandoned_attempt(self):
        """Their states differ only in digits that no console prints."""
        self.killed("outputs/a", "slurm-a.out")
        sibling = Job(evaluate=0).train(kill=33).train(resume=20, kill=58, seed=1)
        sibling.rows = [row | {"loss": row["loss"] + 1e-9} for row in sibling.rows]
        later(Path(sibling.save("outputs/b", 40), "checkpoint-40/trainer_state.json"))
        later(sibling.write("slurm-b.out"))
        one, other = trainer_sync.read("outputs")
        assert (one.history.highest_step, one.abandoned, other.history.highest_step) == (20, (), 55)
        assert [attempt.history.highest_step for attempt in other.abandoned] == [30]


class TestLogsInside:
    def steps(self, run):
        return [
            it.curve("train/loss")[0].tolist()[-3:] for it in (run.history, *(each.history for each in run.abandoned))
        ]

    def test_a_newer_backup_of_the_log_does_not_revive_a_dead_attempt(self):
        job = Job().train(kill=38)
        job.save("out", 20)
        backup = job.write("out/train.bak.log")
        job.train(resume=20, kill=27, seed=1).write("out/train.log")
        os.utime(backup, (2e9, 2e9))
        assert self.steps(*trainer_sync.read("out")) == [[15, 20, 25], [25, 30, 35]]

    def test_an_attempt_that_opens_with_an_evaluation_is_abandoned_with_it(self):
        job = Job(evaluate=10, eval_on_start=True).train(kill=22)
        job.writes.clear()
        later(job.train(resume=20, kill=38, seed=1).write("out/2.log"))
        job.rows = [row for row in job.rows if row["step"] <= 20][:-1]
        later(Path(job.train(resume=20, seed=2).save("out", save_steps=20), "trainer_state.json"))
        [run] = trainer_sync.read("out")
        assert run.abandoned[0].history.curve("eval/loss")[0].tolist() == [20, 30]
