"""Jobs with one seed, in folders that are reused, moved and copied, pushed in any order and through any fault.

The oracle is the list of true jobs: no two share a run, and no point is there twice.
"""

import contextlib
import pickle
import shutil
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import trainer_sync
from tests.network import Client, Server
from tests.support import closing, outcomes, save
from trainer_sync.contract import PermanentError, TemporaryError
from trainer_sync.pipeline import match
from trainer_sync.pipeline.commands import remove
from trainer_sync.pipeline.match import catalog, rules
from trainer_sync.pipeline.plan import times


class Killed(BaseException):
    pass


@dataclass(frozen=True)
class Job:
    length: int = 20
    eval_data: int = 0
    eval_key: str = "eval_loss"
    test_data: int = 0
    branch: int = 99
    """The step from which its loss takes another course."""
    weight_decay: float = 0.0
    """An argument that the logged values do not show."""

    def body(self, reached):
        history = []
        for step in range(1, reached + 1):
            history.append({"step": step, "epoch": step / 10, "loss": 1 / step + (step >= self.branch) * self.branch})
            if step % 4 == 0:
                history.append({"step": step, "epoch": step / 10, self.eval_key: self.eval_data + 2 / step})
        return history

    def log(self, reached):
        return self.body(reached) + [closing(reached)] * (reached == self.length)

    def could_continue(self, old):
        """In one folder, this job would look just like a resume or a second evaluation of the old one."""
        before = old.body(old.length)
        return self != old and self.weight_decay == old.weight_decay and self.body(self.length)[: len(before)] == before

    def points(self, reached):
        """Each (metric, step, value) that a tracker should have."""
        names = {"eval_loss": "eval/loss", "eval_f1": "eval/f1"}
        rows = self.log(reached)
        found = {(names.get(k, f"train/{k}"), row["step"], v) for row in rows for k, v in row.items() if k != "step"}
        return found | ({("test/f1", reached, self.test_data)} if reached == self.length else set())


VARIANTS = [
    {},
    {"length": 12},
    {"length": 28},
    {"length": 28, "branch": 21},
    {"eval_data": 1},
    {"eval_key": "eval_f1"},
    {"test_data": 1},
    {"branch": 14},
    {"weight_decay": 0.1},
]
picks = st.integers(0, 99)


@dataclass(eq=False)
class Folder:
    job: Job
    reached: int
    output_dir: str
    run_id: str | None = None


class Jobs(RuleBasedStateMachine):
    variants = VARIANTS

    def __init__(self):
        super().__init__()
        self.root, self.names = Path(tempfile.mkdtemp()), count()
        self.folders, self.former, self.jobs, self.owners = {}, {}, set(), {}

    @initialize(once=st.booleans(), summary=st.booleans(), arguments=st.booleans(), reached=st.sampled_from([10, 20]))
    def begin(self, once, summary, arguments, reached):
        self.server = Server(one_epoch_a_step=once, summary=summary, batch_points=15)
        self.to, self.has_arguments = self.server.machine(), arguments
        self.start(0, reached)

    def pick(self, number):
        return list(self.folders)[number % len(self.folders)]

    def write(self, path):
        folder = self.folders[path]
        job, scores = folder.job, {"test_f1": folder.job.test_data} if folder.reached == folder.job.length else {}
        save(path, job.log(folder.reached), max_steps=job.length, side={"test_results.json": scores})
        if self.has_arguments:
            arguments = {"output_dir": folder.output_dir, "weight_decay": job.weight_decay}
            (path / "training_args.bin").write_bytes(pickle.dumps(arguments))

    def place(self, path, variant, reached):
        job = Job(**self.variants[variant % len(self.variants)])
        job = job if self.has_arguments else replace(job, weight_decay=0.0)
        if any(job.could_continue(old) for old in self.former.get(path, ())):
            return
        self.jobs.add(job)
        self.former.setdefault(path, set()).add(job)
        self.folders[path] = Folder(job, min(reached, job.length), path.name)
        self.write(path)

    @rule(variant=picks, reached=st.sampled_from([3, 10, 15, 99, 99]))
    def start(self, variant, reached):
        self.place(self.root / f"job{next(self.names)}", variant, reached)

    @rule(which=picks, variant=picks, reached=st.sampled_from([3, 10, 15, 99, 99]))
    def reuse(self, which, variant, reached):
        self.place(self.pick(which), variant, reached)

    @rule(which=picks, steps=st.sampled_from([-3, 1, 4, 99]))
    def train(self, which, steps):
        """Going back is a crash that leaves an earlier checkpoint."""
        folder = self.folders[path := self.pick(which)]
        folder.reached = max(1, min(folder.reached + steps, folder.job.length))
        self.write(path)

    @rule(which=picks, keep=st.booleans())
    def copy_or_move(self, which, keep):
        old, new = self.pick(which), self.root / f"copy{next(self.names)}"
        self.folders[new], self.former[new] = replace(self.folders[old], run_id=None), {self.folders[old].job}
        shutil.copytree(old, new)
        if not keep:
            shutil.rmtree(old)
            del self.folders[old]

    def held(self, run_id):
        stored = self.server.tracker.runs[run_id]
        points = [(name, record.step, value) for record in stored.records for name, value in record.values.items()]
        last = max((step for _, step, _ in points), default=0)
        return points + [(name, last, value) for name, value in stored.run.scores.items()]

    def check(self, report):
        assert report.ok, report.runs
        for entry in report.runs:
            folder = self.folders[Path(entry.source)]
            assert folder.job.points(folder.reached) <= set(self.held(entry.run_id))
            params = self.server.tracker.runs[entry.run_id].run.params
            assert params.get("weight_decay", 0.0) == folder.job.weight_decay
            if folder.reached == folder.job.length:
                assert set(self.held(entry.run_id)) == folder.job.points(folder.reached)
            if folder.run_id and self.owners[folder.run_id] == {folder}:
                assert entry.run_id == folder.run_id, "a job that stayed in its folder has got a second run"
            folder.run_id = entry.run_id
            self.owners.setdefault(entry.run_id, set()).add(folder)

    @rule(which=st.lists(picks, min_size=1, max_size=3))
    def push(self, which):
        paths, calls = list(dict.fromkeys(map(self.pick, which))), self.server.tracker.calls
        before = len(calls)
        predicted = trainer_sync.push(paths, self.to, dry_run=True)
        assert set(calls[before:]) <= {"find", "read"}
        self.check(report := trainer_sync.push(paths, self.to))
        assert [(e.outcome, e.sent) for e in predicted.runs] == [(e.outcome, e.sent) for e in report.runs]
        assert set(outcomes(trainer_sync.verify(paths, self.to))) == {"identical"}
        assert set(outcomes(trainer_sync.push(paths, self.to))) == {"unchanged"}

    @rule(
        which=picks,
        after=st.integers(0, 9),
        applied=st.booleans(),
        kind=st.sampled_from([TemporaryError, PermanentError, Killed]),
    )
    def push_with_a_fault(self, which, after, applied, kind):
        self.server.tracker.fail(after=after, applied=applied, error=kind("injected"))
        report = None
        with contextlib.suppress(Killed):
            report = trainer_sync.push(self.pick(which), self.to)
        self.server.calm_down()
        if report and (report.ok or kind is not PermanentError):
            self.check(report)
        else:  # it may have written to any run that agrees so far
            self.owners = {run_id: owners | {None} for run_id, owners in self.owners.items()}

    @rule(which=picks, after=st.integers(3, 7), delay=st.integers(0, 12))
    def push_with_a_late_reply(self, which, after, delay):
        self.server.time_out(after, delay)
        report = trainer_sync.push(self.pick(which), self.to)
        self.server.calm_down()
        self.check(report)

    @rule(which=picks, after=st.integers(1, 5))
    def push_from_two_machines(self, which, after):
        path, reports, server = self.pick(which), [], self.server

        def push_there():
            try:
                reports.append(trainer_sync.push(path, server.machine("second")))
            finally:
                server.blocked.set()

        second = threading.Thread(target=push_there)
        server.blocked.clear()
        server.at(after, lambda: (second.start(), server.blocked.wait()))
        reports.append(trainer_sync.push(path, self.to))
        if second.ident:
            second.join()
        server.calm_down()
        for report in reports:
            self.check(report)
        assert len({report.runs[0].run_id for report in reports}) == 1

    @rule(which=picks, fresh_copy=st.booleans(), after=st.integers(0, 20), applied=st.booleans())
    def remove_or_replace_and_perhaps_die(self, which, fresh_copy, after, applied):
        """Whatever goes must be in the folder, so that a push can make it again."""
        folder, tracker = self.folders[path := self.pick(which)], self.server.tracker
        before = {
            run_id: set(self.held(run_id)) for run_id, stored in tracker.runs.items() if not stored.run.manifest.writing
        }
        verb = partial(trainer_sync.push, replace=True) if fresh_copy else trainer_sync.remove
        tracker.fail(after=after, applied=applied, error=Killed())
        with contextlib.suppress(Killed):
            verb(path, self.to)
        self.server.calm_down()
        points = folder.job.points(folder.reached)
        for run_id in before.keys() - tracker.runs.keys():
            assert before[run_id] <= points
            assert not fresh_copy or any(set(self.held(other)) == points for other in tracker.runs)
        assert {entry.outcome for entry in verb(path, self.to).runs} != {"failed"}
        self.owners = {run_id: owners | {None} for run_id, owners in self.owners.items()}

    @invariant()
    def every_run_is_a_part_of_one_job_and_has_each_point_once(self):
        for run_id, stored in self.server.tracker.runs.items():
            points = Counter(self.held(run_id))
            if stored.run.manifest.writing:  # scores in a summary have no step, and come before the points
                points = Counter({point: n for point, n in points.items() if point[0] != "test/f1"})
            assert any(points.keys() <= job.points(job.length) for job in self.jobs)
            # Some trackers keep an epoch with every row: the loss, the evaluation and the closing row.
            rows = Counter(
                step for name, step, _ in points if name in ("train/loss", "eval/loss", "eval/f1", "train/train_loss")
            )
            for (name, step, _), found in points.items():
                each_row = name == "train/epoch" and not self.server.limits["one_epoch_a_step"]
                assert found == (rows[step] if each_row else 1), (name, step)

    def teardown(self):
        if self.folders:
            for number in range(len(self.folders)):
                self.train(number, 99)
            self.check(report := trainer_sync.push(list(self.folders), self.to))
            jobs = {(entry.run_id, self.folders[Path(entry.source)].job) for entry in report.runs}
            assert len(jobs) == len(dict(jobs))
            self.every_run_is_a_part_of_one_job_and_has_each_point_once()
        shutil.rmtree(self.root)


def test_no_two_jobs_share_a_run_and_no_point_is_there_twice():
    run_state_machine_as_test(Jobs, settings=settings(max_examples=40, stateful_step_count=14))


@pytest.mark.slow
def test_the_same_holds_for_longer_sequences():
    run_state_machine_as_test(Jobs, settings=settings(max_examples=50, stateful_step_count=25))


BROKEN = {
    "values need not agree": [(match.diff, "agree", lambda name, steps, *_: steps == steps)],
    "arguments may differ": [(rules, "_changed_arguments", lambda *_: [])],
    "a folder's length may change freely": [(rules, "_resumed", lambda _: True)],
    "a folder's metrics may change": [(rules, "_other_metrics", lambda _: False)],
    "a copy need not be a snapshot": [(rules, "_is_snapshot", lambda _: True)],
    "agreement makes a copy": [
        (rules, "could_be_copy", lambda *_: True),
        (rules, "is_copy", lambda it: not it.diff.conflicts),
    ],
    "a retry picks new times": [(times, "_reusable", lambda *_: 0)],
    "a writer takes no lock": [(Client, "lock", lambda *_: contextlib.nullcontext())],
    "a writer does not look again": [(Client, "lookup", lambda _, wanted: wanted.candidates)],
    "a dry run forgets its plans": [
        (catalog.Catalog, "add_planned", lambda _, held, *rest: held or catalog.Held("x", "x", None))
    ],
    "anything may be removed": [(remove.RemovalCheck, "forbids_removal", lambda *_, force: False)],
    "epochs are sent again": [(trainer_sync.History, "first_epochs", lambda it: it.series[it.epoch_key].rows >= 0)],
}


# Smaller families, in which chance comes upon a fault sooner.
CLOSER = {
    "values need not agree": [{}, {"eval_data": 1}],
    "arguments may differ": [{}, {"weight_decay": 0.1}],
    "a folder's length may change freely": [{}, {"length": 12}],
    "a folder's metrics may change": [{}, {"eval_key": "eval_f1"}],
    "a copy need not be a snapshot": [{}, {"test_data": 1}],
}
# Likewise, fewer kinds of push.
PUSHES = {
    "a retry picks new times": {"push_with_a_late_reply"},
    "a writer takes no lock": {"push_from_two_machines"},
    "a writer does not look again": {"push_from_two_machines"},
    "anything may be removed": {"push", "remove_or_replace_and_perhaps_die"},
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", BROKEN)
def test_the_oracle_notices_when(fault, monkeypatch):
    for change in BROKEN[fault]:
        monkeypatch.setattr(*change)
    unused = {name for name in vars(Jobs) if name.startswith(("push", "remove"))} - PUSHES.get(fault, {"push"})
    fewer = type("Fewer", (Jobs,), {"variants": CLOSER.get(fault, VARIANTS), **dict.fromkeys(unused)})
    unshrunk = settings(max_examples=400, stateful_step_count=20, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError):
        run_state_machine_as_test(fewer, settings=unshrunk)
