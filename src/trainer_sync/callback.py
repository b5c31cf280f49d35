"""Pushes a live Trainer's history as it grows."""

import atexit
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from .api import Destinations, exporter_openers
from .backends.trainer.live import LiveSource
from .drivers.follow import Following
from .errors import explain
from .model import Report
from .options import Options
from .pipeline.commands.load import Context
from .pipeline.discover.locations import Location, Sources
from .privacy import scrub
from .settings import for_python

try:
    from transformers import TrainerCallback
except ImportError:
    TrainerCallback = object

log = logging.getLogger("trainer_sync")


class CallbackOptions(TypedDict, total=False):
    project: str | None
    name: str | None
    tags: Mapping[str, str]
    keys: Literal["namespaced", "trainer"]
    include: str | Iterable[str]
    exclude: str | Iterable[str]
    rename: Mapping[str, str]
    step_key: str | None
    new: bool


def _announce(url: str) -> None:
    """Printed, since logging hides its lesser levels by default. It begins a line, past the Trainer's progress bar."""
    with suppress(OSError, ValueError):  # a closed stream must not end the pushing
        print(f"\ntrainer-sync: view this run at {url}\n", end="", file=sys.stderr, flush=True)


class _Follower:
    """A thread that pushes when there is news, at most once an interval, and tries again after a failure."""

    def __init__(self, push: Callable[[], bool], interval: float) -> None:
        self._push, self._interval = push, interval
        self._changed = threading.Condition()
        self._asked = self._tried = 0
        self._urgent = self._alive = False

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
                goal, last, self._urgent = self._asked, self._urgent, False
            began, worked = time.monotonic(), self._push()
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
        **options: Unpack[CallbackOptions],
    ) -> None:
        request = for_python("callback", (), to, options)
        self._options = Options.given("callback", request.options)
        self._openers = exporter_openers(request.to)
        for opener in self._openers:  # a mistyped destination should fail now, not after a day of training
            opener()
        self._interval, self._timeout = interval, timeout
        self._source: LiveSource | None = None
        self._follower: _Follower | None = None
        self._batch: Following | None = None
        self._training = False
        self._said: set[str] = set()
        self._urls: set[str] = set()
        self.report: Report | None = None
        """The latest push's report."""

    def _complain(self, problem: str) -> None:
        if problem not in self._said:
            self._said.add(problem)
            log.warning(
                "trainer-sync: %s Training goes on; `trainer-sync push` can fill any gap later.", scrub(problem)
            )

    def _push(self) -> bool:
        source, training = self._source, self._training
        assert source is not None
        try:
            if self._batch is None or self._batch.context.sources["live"] is not source:
                context = Context("callback", Sources(None), self._options)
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
            self._complain(str(explain(error, source.location)))
            return False
        self.report = report
        for entry in report.runs:
            if entry.url and entry.url not in self._urls:
                self._urls.add(entry.url)
                _announce(entry.url)
            if entry.error:
                self._complain(entry.error)
        if report.ok:
            self._said.clear()
        return report.ok

    def _hear(self, args: Any, state: Any, model: Any, *, begins: bool = False, just_logged: bool = False) -> None:
        if not state.is_world_process_zero:
            return
        try:
            if begins or self._source is None:
                source = LiveSource(args.output_dir)
                source.describe(args, model)
                self._source = source
            elif not self._source.has_logged and model is not None:
                self._source.describe(args, model)  # the first steps fill in parts of the config
            self._source.observe(state, just_logged=just_logged)
            self._ask()
        except Exception as error:
            self._complain(str(explain(error, "SyncCallback")))

    def _ask(self) -> None:
        self._follower = self._follower or _Follower(self._push, self._interval)
        if not self._follower.ask(None if self._training else self._timeout):
            self._complain(f"The last push has not ended after {self._timeout:g} s.")

    def _at_exit(self) -> None:
        """Training has raised, so the run is pushed as far as it got."""
        self._training = False
        if self._source:
            self._ask()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._training = True
        atexit.register(self._at_exit)
        self._hear(args, state, model, begins=True)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, model: Any = None, **_: Any) -> None:
        self._hear(args, state, model, just_logged=True)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._training = False
        atexit.unregister(self._at_exit)
        self._hear(args, state, model)

    def __getstate__(self) -> dict[str, Any]:
        """Launchers pickle a Trainer's callbacks, and threads and connections cannot travel."""
        return vars(self) | {"_source": None, "_follower": None, "_batch": None}
