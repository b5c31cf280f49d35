"""Any order of grow, rewind, finish, move, fault and push ends with each history held exactly once."""

import contextlib
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import trainer_sync
from tests.support import closing, outcomes, save
from trainer_sync.contract import PermanentError, TemporaryError
from trainer_sync.testing import MemoryTracker


class Killed(BaseException):
    pass


def begins(long, short):
    return long[: len(short)] == short


class Training(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "0"
        self.tracker = MemoryTracker()
        self.losses, self.fresh, self.finished = [], 0, False
        self.offered, self.confirmed = [], []
        self.grow(12)

    def teardown(self):
        self.push()
        held = self.held()
        # Nothing that a push confirmed is lost, and no run is a second copy of the beginning of another.
        assert all(any(begins(run, losses) for run in held) for losses in self.confirmed)
        whole = [
            run for run, stored in zip(held, self.tracker.runs.values(), strict=True) if not stored.run.manifest.writing
        ]
        assert not any(begins(a, b) for i, a in enumerate(whole) for j, b in enumerate(whole) if i != j)
        shutil.rmtree(self.root)

    @initialize(once=st.booleans(), summary=st.booleans())
    def choose_a_tracker(self, once, summary):
        self.limits = {"one_epoch_a_step": once, "summary": summary, "batch_points": 9}

    def exporter(self):
        exporter = self.tracker.exporter()
        exporter.limits = replace(exporter.limits, **getattr(self, "limits", {}))
        return exporter

    def write(self):
        history = [{"step": step, "epoch": step / 10, "loss": loss} for step, loss in enumerate(self.losses, 1)]
        last = len(history)
        ending = [closing(last), {"step": last, "epoch": last / 10, "eval_loss": 1.0}] * self.finished
        save(self.folder, history + ending, side={"test_results.json": {"test_f1": last} if self.finished else {}})

    def held(self):
        runs = self.tracker.runs.values()
        return [[r.values["train/loss"] for r in run.records if "train/loss" in r.values] for run in runs]

    @rule(count=st.integers(1, 6))
    def grow(self, count):
        self.losses += range(self.fresh, self.fresh + count)
        self.fresh, self.finished = self.fresh + count, False
        self.write()

    @rule(count=st.integers(1, 8))
    def rewind(self, count):
        self.losses, self.finished = self.losses[: max(len(self.losses) - count, 10)], False
        self.write()

    @rule()
    def finish(self):
        self.finished = True
        self.write()

    # A run that has moved is known by its content alone, so the tracker must have some of it.
    @precondition(lambda self: not any(held.run.manifest.writing for held in self.tracker.runs.values()))
    @rule()
    def move(self):
        self.folder = self.folder.rename(self.root / f"{self.folder.name}x")

    @rule(
        after=st.integers(0, 9), applied=st.booleans(), kind=st.sampled_from([TemporaryError, PermanentError, Killed])
    )
    def push_with_a_fault(self, after, applied, kind):
        self.offered.append(list(self.losses))
        self.tracker.fail(after=after, applied=applied, error=kind("injected"))
        with contextlib.suppress(Killed):
            assert trainer_sync.push(self.folder, self.exporter).ok or kind is PermanentError
        self.tracker.heal()

    @rule()
    def push(self):
        self.offered.append(list(self.losses))
        assert trainer_sync.push(self.folder, self.exporter).ok
        self.confirmed.append(list(self.losses))
        assert outcomes(trainer_sync.verify(self.folder, self.exporter)) == ["identical"]
        before = len(self.tracker.calls)
        assert outcomes(trainer_sync.push(self.folder, self.exporter)) == ["unchanged"]
        assert set(self.tracker.calls[before:]) <= {"find", "read"}

    @invariant()
    def no_run_is_a_mixture_and_no_point_is_doubled(self):
        assert all(any(begins(losses, run) for losses in self.offered) for run in self.held())
        for stored in self.tracker.runs.values():
            points = [(r.step, *pair) for r in stored.records for pair in r.values.items() if pair[0] != "train/epoch"]
            assert len(points) == len(set(points))


TestTraining = Training.TestCase
TestTraining.settings = settings(max_examples=120, stateful_step_count=20)
