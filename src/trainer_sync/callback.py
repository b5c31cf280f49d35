"""Pushes a live Trainer's history as it grows."""

import atexit
import concurrent.futures.thread  # noqa: F401  (so that its exit handler comes after ours)
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from .api import Destinations, Names, chosen_options, exporter_openers
from .backends.trainer.live import LiveSource, TrainCall, only_evaluates
from .drivers.follow import Following
from .errors import explain
from .model import Report
from .options import Options
from .pipeline.commands.load import Context
from .pipeline.discover.locations import Location, Sources
from .pipeline.report import Observer
from .privacy import scrub
from .settings import for_python
from .toolkit.waiting import sleep

try:
    from transformers import TrainerCallback
except ImportError:
    TrainerCallback = object

log = logging.getLogger("trainer_sync")
_WATCH_SECONDS = 0.5


def _announce(news: str) -> None:
    """Printed, since logging hides its lesser levels by default. It begins a line, past the Trainer's progress bar."""
    with suppress(OSError, ValueError):  # a closed stream must not end the pushing
        print(f"\ntrainer-sync: {news}\n", end="", file=sys.stderr, flush=True)


class _Announcer(Observer):
    def about_to_write(self, introduction: str) -> None:
        _announce(f"writing to {introduction}")


_unsent: dict[Callable[[], None], int] = {}
"""What to call at exit, and in which process: a data loader's forked workers exit too."""


def _send_unsent() -> None:
    for send, process in list(_unsent.items()):
        if process == os.getpid():
            send()


# By the time of `atexit`, Python has stopped the thread pools that a push uses.
getattr(threading, "_register_atexit", atexit.register)(_send_unsent)


class _Follower:
    """A thread that pushes when there is news, at most once an interval, and tries again after a failure."""

    def __init__(self, push: Callable[[], bool], interval: float) -> None:
        self._push = push
        self._interval = interval
        self._changed = threading.Condition()
        self._asked = 0
        """How many pushes have been asked for."""
        self._tried = 0
        """How many of those requests a finished push has covered."""
        self._urgent = False
        self._alive = False

    def ask(self, wait: float | None = None) -> bool:
        """With `wait`, push now and wait that long for the try to end."""
        with self._changed:
            self._asked += 1
            self._urgent |= wait is not None
            if not self._alive:
                self._alive = True
                threading.Thread(target=self._follow, name="trainer-sync", daemon=True).start()
            self._changed.notify_all()
            goal = self._asked
            return wait is None or self._changed.wait_for(lambda: self._tried >= goal, wait)

    def _follow(self) -> None:
        while True:
            with self._changed:
                goal = self._asked
                last = self._urgent
                self._urgent = False
            began = time.monotonic()
            worked = self._push()
            with self._changed:
                self._tried = goal
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._urgent, began + self._interval - time.monotonic())
                if self._asked == goal and (worked or last):
                    self._alive = False
                    return


class SyncCallback(TrainerCallback):  # type: ignore[misc]
    """`Trainer(..., callbacks=[SyncCallback(to="mlflow")])`.

    It pushes from the main process, on a thread of its own, at most every `interval` seconds. When training ends it
    waits up to `timeout` seconds for the last push. A failure is logged and left in `report`, and is never raised.
    It prints the run's URL once it has one. `to` and the options are those of `push`.
    """

    def __init__(
        self,
        to: Destinations | None = None,
        *,
        interval: float = 10,
        timeout: float = 300,
        project: str | None = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        keys: Literal["namespaced", "trainer"] | None = None,
        rename: Mapping[str, str] | None = None,
        include: Names | None = None,
        exclude: Names | None = None,
        step_key: str | None = None,
        new: bool | None = None,
    ) -> None:
        request = for_python("callback", (), to, chosen_options("callback", locals()))
        self._options = Options.given("callback", request.options)
        self._openers = exporter_openers(request.to)
        for opener in self._openers:  # a mistyped destination should fail now, not after a day of training
            opener()
        self._interval = interval
        self._timeout = timeout
        self._forget_training()
        self._logged_problems: set[str] = set()
        self._urls: set[str] = set()
        self._warned: set[tuple[str, str]] = set()
        self.report: Report | None = None
        """The latest push's report."""

    def _forget_training(self) -> None:
        self._source: LiveSource | None = None
        self._state: object = None
        """The Trainer's state that `_source` is of."""
        self._baseline: LiveSource | None = None
        """What was logged before `train()`. It waits for training's first row, which tells whose run it is."""
        self._baseline_state: object = None
        self._follower: _Follower | None = None
        self._batch: Following | None = None
        self._training = False
        self._lock = threading.RLock()

    def _log_problem(self, problem: str) -> None:
        if problem not in self._logged_problems:
            self._logged_problems.add(problem)
            log.warning(
                "trainer-sync: %s Training goes on; `trainer-sync push` can fill any gap later.", scrub(problem)
            )

    def _push(self) -> bool:
        source = self._source
        training = self._training
        assert source is not None
        try:
            if self._batch is None or self._batch.context.sources["live"] is not source:
                context = Context("callback", Sources(None), self._options, _Announcer())
                context.sources["live"] = source
                self._batch = Following([Location.of("live", source)], self._openers, context)
            batch = self._batch
            batch.context.options = replace(self._options, watch=True)  # a run without a row yet is no error
            tasks = batch.discover()
            batch.context.options = replace(self._options, watch=training)
            try:
                report = batch.report(batch.run(tasks))
            finally:
                if not training:
                    batch.close()
        except Exception as error:
            self._log_problem(str(explain(error, source.location)))
            return False
        self.report = report
        for entry in report.runs:
            if entry.url and entry.url not in self._urls:
                self._urls.add(entry.url)
                _announce(f"view this run at {entry.url}")
            for note in entry.note_details:
                if note.level == "warning" and (entry.destination, note.kind) not in self._warned:
                    self._warned.add((entry.destination, note.kind))
                    log.warning("trainer-sync: %s", note.text)
            if entry.error:
                self._log_problem(entry.error)
        if report.ok:
            self._logged_problems.clear()
        return report.ok

    @contextmanager
    def _hook(self) -> Iterator[None]:
        """Keeps a hook apart from the threads that end a run, and its faults from the training."""
        with self._lock:
            try:
                yield
            except Exception as error:
                self._log_problem(str(explain(error, "SyncCallback")))

    def _request_push(self) -> None:
        self._follower = self._follower or _Follower(self._push, self._interval)
        if not self._follower.ask(None if self._training else self._timeout):
            self._log_problem(f"The last push has not ended after {self._timeout:g} s.")

    def _end_training(self) -> None:
        """Push the run as far as it got."""
        if self._training:
            self._training = False
            self._request_push()

    def _push_baseline_alone(self) -> None:
        """Pushes an evaluation that no training has followed as a run of its own."""
        if self._baseline:
            self._source = self._baseline
            self._state = self._baseline_state
            self._baseline = None
            self._request_push()

    def _at_exit(self) -> None:
        with self._hook():
            self._end_training()
            self._push_baseline_alone()
            self._register_exit()

    def _register_exit(self) -> None:
        """Only while something is unsent, since the handler keeps the callback alive."""
        if self._training or self._baseline:
            _unsent[self._at_exit] = os.getpid()
        else:
            _unsent.pop(self._at_exit, None)

    def _watch(self, call: TrainCall, source: LiveSource) -> None:
        """Ends the run when `train()` has raised, though a notebook or a script that catches the error lives on."""
        while self._source is source and self._training and call.is_running():
            sleep(_WATCH_SECONDS)
        with self._hook():
            if self._source is source:
                self._end_training()
                self._register_exit()

    def _begin_source(self, args: Any, state: Any, model: Any) -> LiveSource:
        source = LiveSource(args.output_dir)
        source.describe(args, model)
        if self._baseline and self._baseline.location == source.location and not getattr(state, "trial_params", None):
            source.baseline = self._baseline
            source.is_resumed = state.global_step > 0
        else:
            self._push_baseline_alone()
        self._source = source
        self._state = state
        return source

    def _record(self, state: Any, *, logs: Any = None, is_saved: bool = False) -> None:
        if not self._source:
            return
        self._source.observe(state, logs=logs, is_saved=is_saved)
        if self._source.has_rows and self._source.baseline is self._baseline:
            self._baseline = None
        self._request_push()

    def _record_baseline(self, args: Any, state: Any, logs: Any, model: Any) -> None:
        if state is not self._baseline_state:
            self._push_baseline_alone()
        if not self._baseline:
            self._baseline = LiveSource(args.output_dir)
            self._baseline_state = state
            self._baseline.describe(args, model)
        self._baseline.observe(state, logs=logs)
        self._register_exit()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        with self._hook():
            self._end_training()
            source = self._begin_source(args, state, model)
            self._training = True
            self._register_exit()
            if call := TrainCall.current():
                threading.Thread(target=self._watch, args=(call, source), name="trainer-sync", daemon=True).start()
            self._record(state, is_saved=state.global_step > 0)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, model: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        with self._hook():
            if not self._training and state is not self._state:
                if not state.global_step and not only_evaluates():
                    self._record_baseline(args, state, logs or {}, model)
                    return
                self._begin_source(args, state, model)
            elif self._source and not self._source.has_logged and model is not None:
                self._source.describe(args, model)  # the first steps fill in parts of the config
            self._record(state, logs=logs or {})

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            with self._hook():
                self._record(state, is_saved=True)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            with self._hook():
                self._training = False
                self._record(state, is_saved=True)
                self._register_exit()

    def __getstate__(self) -> dict[str, Any]:
        """Launchers pickle a Trainer's callbacks, and threads and connections cannot travel."""
        unpicklable = ("_source", "_state", "_baseline", "_baseline_state", "_follower", "_batch", "_lock")
        return {name: value for name, value in vars(self).items() if name not in unpicklable}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._forget_training()
