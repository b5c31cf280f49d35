"""Jobs with one seed that are killed at any step, resumed with or without drift, in place or into new folders, moved,
and pushed through any fault. The oracle is the list of true jobs: each is one run, with its line in every metric.
"""

import contextlib
import csv
import json
import math
import os
import pickle
import shutil
import tempfile
import threading
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import trainer_sync
from tests.attempts import TABLE
from tests.network import Server
from tests.support import closing, outcomes, save
from trainer_sync.contract import PermanentError, TemporaryError
from trainer_sync.pipeline.commands import push, renew
from trainer_sync.pipeline.join.folders import FolderJoiner
from trainer_sync.pipeline.match import revision

LENGTH, SAVE_STEPS = 30, 6
picks = st.integers(0, 99)


class Killed(BaseException):
    pass


def metric(key):
    return f"eval/{key[5:]}" if key.startswith("eval_") else f"train/{key}"


def points_of(rows):
    return [(metric(key), row["step"], value) for row in rows for key, value in row.items() if key != "step"]


def printed(rows):
    """A console, with four digits."""
    lines = []
    for row in rows:
        bar = f"\r{row['step'] * 100 // LENGTH:3d}%|##  | {row['step']}/{LENGTH} [00:01<00:09,  2.00it/s]"
        values = {key: f"{value:.4g}" for key, value in row.items() if key != "step"}
        values["epoch"] = values.pop("epoch")
        lines.append(f"{bar}\r{' ' * 50}\r{values}\n{bar}")
    return f"\r  0%|    | 0/{LENGTH} [00:00<?, ?it/s]" + "".join(lines)


@dataclass(eq=False)
class Job:
    folders: list
    output_dir: str
    attempt: int
    drift: float = 0.0
    step: int = 0
    saved: int = 0
    rows: list = field(default_factory=list)
    """Those of the present attempt's `log_history`."""
    own_rows: list = field(default_factory=list)
    shown: list = field(default_factory=list)
    """The line as far as files show it: a dead attempt's rows count until a later one has logged others."""

    def log(self):
        self.step += 1
        step, epoch = self.step, self.step / 8
        rows = [{"step": step, "epoch": epoch, "loss": 3 / (step + 6) + self.drift, "learning_rate": step / 7e4}]
        if step % 4 == 0:
            rows.append({"step": step, "epoch": epoch, "eval_loss": 5 / (step + 6) + self.drift})
            rows[-1]["eval_runtime"] = 1 + self.attempt / 16
        if step == LENGTH:
            rows.append(closing(step) | {"epoch": epoch})
        self.rows += rows
        self.own_rows += rows
        said = [[row.get("loss") for row in some if row["step"] <= step] for some in (self.rows, self.shown)]
        if said[0] != said[1] or step >= self.shown[-1]["step"]:
            self.shown = list(self.rows)


class Attempts(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root, self.numbers, self.clock = Path(tempfile.mkdtemp()), count(1), count(1_700_000_000, 60)
        self.tree, self.jobs, self.ever_held = self.root / "outputs", [], set()

    @initialize(
        retracts=st.booleans(), once=st.booleans(), summary=st.booleans(), exact=st.booleans(), stays=st.booleans()
    )
    def begin(self, retracts, once, summary, exact, stays):
        limits = {"one_epoch_a_step": once, "summary": summary, "keeps_superseded": stays}
        self.server = Server(retracts=retracts, files=True, batch_points=15, **limits)
        self.to, self.has_exact_logs = self.server.machine(), exact
        self.start(9)

    def pick(self, number):
        return self.jobs[number % len(self.jobs)]

    def dated(self, file):
        os.utime(file, (next(self.clock),) * 2)

    def checkpoint(self, job):
        folder = job.folders[-1]
        shutil.rmtree(folder / f"checkpoint-{job.saved}", ignore_errors=True)
        job.saved, job.shown = job.step, job.shown if job.step < job.shown[-1]["step"] else list(job.rows)
        saved = save(folder / f"checkpoint-{job.step}", job.rows, max_steps=LENGTH, save_steps=SAVE_STEPS)
        (saved / "training_args.bin").write_bytes(pickle.dumps({"output_dir": job.output_dir, "seed": 42}))
        self.dated(saved / "trainer_state.json")

    def go_on(self, job, steps):
        for _ in range(min(steps, LENGTH - job.step)):
            job.log()
            job.folders[-1].mkdir(parents=True, exist_ok=True)
            if self.has_exact_logs:
                file, text = f"log-{job.attempt}.jsonl", "".join(json.dumps(row) + "\n" for row in job.own_rows)
            else:
                file, text = f"slurm-{job.attempt}.out", printed(job.own_rows)
            (job.folders[-1] / file).write_text(text, newline="")
            self.dated(job.folders[-1] / file)
            if job.step % SAVE_STEPS == 0:
                self.checkpoint(job)

    @rule(steps=st.sampled_from([6, 9, 17, 99]))
    def start(self, steps):
        if len(self.jobs) < 3:
            number = next(self.numbers)
            self.jobs.append(Job([self.tree / f"job{number}"], f"job{number}", number))
            self.go_on(self.jobs[-1], steps)

    @rule(which=picks, steps=st.sampled_from([1, 3, 5, 99]))
    def train(self, which, steps):
        self.go_on(self.pick(which), steps)

    @rule(which=picks, drifts=st.booleans(), steps=st.sampled_from([1, 2, 5, 9]), into_new_folder=st.booleans())
    def kill_and_resume(self, which, drifts, steps, into_new_folder):
        if (job := self.pick(which)).step == LENGTH:
            return
        job.attempt, job.step, job.own_rows = next(self.numbers), job.saved, []
        job.rows = [row for row in job.rows if row["step"] <= job.saved]
        job.drift += 0.01 * job.attempt if drifts else 0
        if into_new_folder:  # until it has saved, nothing says whose it is
            job.folders.append(self.tree / f"job{job.attempt}")
            job.output_dir, steps = job.folders[-1].name, steps + SAVE_STEPS
        self.go_on(job, steps)

    @rule(which=picks)
    def move(self, which):
        folders = self.pick(which).folders
        folders[-1] = folders[-1].rename(self.tree / f"moved{next(self.numbers)}")

    def runs(self):
        return {id: stored for id, stored in self.server.tracker.runs.items() if not stored.run.manifest.superseded}

    @staticmethod
    def curve_points(stored):
        records = sorted(stored.records, key=lambda record: record.time_ms)
        return [(name, record.step, value) for record in records for name, value in record.values.items()]

    @staticmethod
    def table_points(stored):
        rows = csv.DictReader(stored.files.get(TABLE, b"").decode().splitlines())
        return [(row["metric"], int(row["step"]), float(row["value"])) for row in rows]

    def check(self, report):
        assert report.ok, report.runs
        for entry in report.runs:
            job = next(job for job in self.jobs if Path(entry.source) in job.folders)
            if Path(entry.source) == job.folders[-1]:
                self.compare(job, self.curve_points(self.runs()[entry.run_id]))

    def compare(self, job, held):
        truth = points_of([row for row in job.rows if row["step"] <= job.saved])
        truth += points_of([row for row in job.shown if row["step"] > job.saved])
        assert {name for name, *_ in held} == {name for name, *_ in truth}
        for name in {name for name, *_ in truth}:
            found, true = ([point[1:] for point in points if point[0] == name] for points in (held, truth))
            if name == "train/epoch":
                found, true = list(dict(found).items()), list(dict(true).items())
            assert [step for step, _ in found] == [step for step, _ in true], name
            for (step, value), (_, true_value) in zip(found, true, strict=True):
                if self.server.retracts and step <= job.saved:
                    assert value == true_value, (name, step)
                elif name != "eval/runtime":  # an exact replay keeps the first
                    assert math.isclose(value, true_value, rel_tol=1e-3), (name, step)

    def sources(self, which):
        """The tree, or one job's present folder."""
        return self.tree if which % 2 else self.pick(which // 2).folders[-1]

    @rule(which=picks)
    def push(self, which):
        source = self.sources(which)
        predicted = trainer_sync.push(source, self.to, dry_run=True)
        self.check(report := trainer_sync.push(source, self.to))
        assert [(e.outcome, e.sent) for e in predicted.runs] == [(e.outcome, e.sent) for e in report.runs]
        assert set(outcomes(checked := trainer_sync.verify(source, self.to))) == {"identical"}, checked.runs
        assert set(outcomes(trainer_sync.push(source, self.to))) == {"unchanged"}

    @rule(which=picks)
    def push_an_old_folder(self, which):
        if len(folders := self.pick(which).folders) > 1:
            assert trainer_sync.push(folders[which % (len(folders) - 1)], self.to).ok

    @rule(
        which=picks,
        after=st.integers(0, 22),
        applied=st.booleans(),
        kind=st.sampled_from([TemporaryError, PermanentError, Killed, Killed]),
    )
    def push_with_a_fault(self, which, after, applied, kind):
        self.server.tracker.fail(after=after, applied=applied, error=kind("injected"))
        report = None
        with contextlib.suppress(Killed):
            report = trainer_sync.push(self.sources(which), self.to)
        self.server.calm_down()
        if report and kind is TemporaryError:
            self.check(report)

    @rule(which=picks, after=st.integers(1, 9))
    def push_from_two_machines(self, which, after):
        source, reports, server = self.sources(which), [], self.server

        def push_there():
            try:
                reports.append(trainer_sync.push(source, server.machine("second")))
            finally:
                server.blocked.set()

        second = threading.Thread(target=push_there)
        server.blocked.clear()
        server.at(after, lambda: (second.start(), server.blocked.wait()))
        reports.append(trainer_sync.push(source, self.to))
        if second.ident:
            second.join()
        server.calm_down()
        for report in reports:
            self.check(report)

    def results(self):
        """Every result that the destination has, in a curve or a table, to the digits that a console keeps."""
        stored = self.server.tracker.runs.values()
        points = (point for it in stored for point in (*self.curve_points(it), *self.table_points(it)))
        return {(name, step, f"{value:.4g}") for name, step, value in points if name.endswith("/loss")}

    @invariant()
    def no_result_is_lost_or_there_twice(self):
        held = self.results()
        # A correction may have been killed between taking points back and sending them again.
        in_sources = {(name, step, f"{value:.4g}") for job in self.jobs for name, step, value in points_of(job.rows)}
        is_writing = any(stored.run.manifest.writing for stored in self.server.tracker.runs.values())
        assert self.ever_held <= (held | in_sources if is_writing else held)
        self.ever_held = (self.ever_held - in_sources) | held
        for stored in self.server.tracker.runs.values():
            steps = [point[:2] for point in self.curve_points(stored) if point[0] != "train/epoch"]
            assert len(steps) == len(set(steps))

    def teardown(self):
        try:
            for job in self.jobs:
                self.go_on(job, 99)
            if self.jobs:
                self.check(report := trainer_sync.push(self.tree, self.to))
                assert len(report.runs) == len(self.runs()) == len(self.jobs)
                self.no_result_is_lost_or_there_twice()
        finally:
            shutil.rmtree(self.root)


def test_each_job_is_one_run_with_its_true_line():
    run_state_machine_as_test(Attempts, settings=settings(max_examples=25, stateful_step_count=12))


@pytest.mark.parametrize("retracts", [False, True])
@pytest.mark.parametrize("steps", [0, 3, 99])
def test_a_job_stays_one_run_when_the_folder_that_it_was_resumed_into_is_moved(retracts, steps):
    machine = Attempts()
    machine.begin(retracts=retracts, once=False, summary=False, exact=False, stays=False)
    machine.kill_and_resume(which=0, drifts=False, steps=1, into_new_folder=True)
    machine.push(which=1)
    machine.move(which=0)
    machine.train(which=0, steps=steps)
    machine.push(which=1)
    assert len(machine.runs()) == 1
    machine.teardown()


@pytest.mark.slow
def test_the_same_holds_for_longer_sequences():
    examples = int(os.environ.get("ATTEMPT_EXAMPLES", "80"))
    run_state_machine_as_test(Attempts, settings=settings(max_examples=examples, stateful_step_count=24))


BROKEN = {
    "nothing is provisional": [(revision, "_is_provisional", lambda *_: False)],
    "rounded values stay": [(revision, "_first_inexact_step", lambda _: None)],
    "abandoned points are not kept": [(push, "table_to_send", lambda *_: None)],
    "an old copy is never retired": [
        (push, "_pending_old_copies", lambda _: []),
        (renew, "set_aside", lambda *_: None),
    ],
    "folders are never joined": [(FolderJoiner, "join", lambda _, tasks: tasks)],
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", BROKEN)
def test_the_oracle_notices_when(fault, monkeypatch):
    for change in BROKEN[fault]:
        monkeypatch.setattr(*change)
    unshrunk = settings(max_examples=200, stateful_step_count=14, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError):
        run_state_machine_as_test(Attempts, settings=unshrunk)
