"""Follows sources by polling, which also works on network file systems."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ..contract import Exporter, Item
from ..model import Report
from ..pipeline.commands.load import Context
from ..pipeline.discover import Task
from ..pipeline.discover.locations import Location
from ..pipeline.report import Result
from ..toolkit.waiting import sleep
from .follow import Following


class _Tally:
    """One result for each run and destination, over all polls."""

    def __init__(self) -> None:
        self._results: dict[tuple[str, str], dict[str | None, Result]] = {}

    def add(self, results: list[Result]) -> None:
        for result in results:
            runs = self._results.setdefault((result.source, result.destination), {})
            for run_id in [id for id, before in runs.items() if id is None or before.outcome == "skipped"]:
                del runs[run_id]
        for result in results:
            runs = self._results[result.source, result.destination]
            if before := runs.get(result.run_id):
                if result.outcome in ("extended", "unchanged") and before.outcome not in ("failed", "unchanged"):
                    once = [note for note in before.notes if note.kind.startswith(("forked", "from_elsewhere"))]
                    result = replace(result, outcome=before.outcome, notes=result.notes + once)
                result = replace(result, sent=before.sent + result.sent)
            runs[result.run_id] = result

    def forget_errors(self, present: set[str]) -> None:
        """An error about something that has since gone, or come, is no longer news."""
        for (source, _), runs in self._results.items():
            if source not in present:
                runs.pop(None, None)

    @property
    def results(self) -> list[Result]:
        return [result for runs in self._results.values() for result in runs.values()]


def watch(locations: Sequence[Location], to: Sequence[Callable[[], Exporter]], context: Context) -> Report:
    """Push what changes until the option `stop` is set or the user interrupts."""
    with closing(Following(locations, to, context)) as batch:
        report = batch.report(_poll(batch))
    return report.model_copy(update={"nothing_read": False})


def _with_files(task: Task, context: Context) -> Item:
    """The item with a version that covers its files, if those are carried. A model card comes after the last state."""
    item = task.item
    if "files" not in task.kinds or item.version is None:
        return item
    source = context.sources[task.source]
    try:
        files = (*sorted(source.files(item, []).items()), *sorted(source.stamps(item).items()))
    except Exception:  # the push will name the cause
        return replace(item, version=None)
    return replace(item, version=(item.version, hash(files)))


def _push_changed(batch: Following, tasks: list[Task], versions: dict[str, Any], tally: _Tally) -> None:
    """One poll. `versions` has each item's version at its last push that did not fail, by label."""
    items = [_with_files(task, batch.context) for task in tasks]
    labels = {item.label for item in items}
    tally.forget_errors(labels)
    changed = {item.label for item in items if item.version is None or versions.get(item.label) != item.version}
    changed |= {result.source for result in tally.results if result.is_waiting} & labels
    if not changed:
        return
    results = batch.run([task for task in tasks if task.item.label in changed], tasks)
    tally.add(results)
    pushed = changed - {result.source for result in results if result.outcome == "failed"}
    versions.update({item.label: item.version for item in items if item.label in pushed})


def _stop_following(batch: Following, tasks: list[Task], versions: dict[str, Any], tally: _Tally) -> None:
    """Pushes the unfinished runs once more. Nobody follows them from here on, so they must not stay `running`."""
    batch.context.options = replace(batch.context.options, watch=False)
    running = ({result.source for result in tally.results if result.running} | batch.without_digest) & versions.keys()
    if followed := [task for task in tasks if task.item.label in running]:
        tally.add(batch.run(followed, tasks))


def _poll(batch: Following) -> list[Result]:
    tally = _Tally()
    context = batch.context
    stop = context.options.stop
    pause = stop.wait if stop else sleep
    versions: dict[str, Any] = {}
    tasks: list[Task] = []
    try:
        while not batch.interrupted:
            is_last_poll = bool(stop and stop.is_set())
            tasks = batch.discover()
            _push_changed(batch, tasks, versions, tally)
            if not tasks:
                context.observer.waiting("No runs yet; waiting.")
            elif batch.no_match_hint.labels and not tally.results:
                context.observer.waiting(f"{batch.no_match_hint.why(context.options)} Waiting.")
            if is_last_poll:
                break
            if not batch.interrupted:
                pause(context.options.interval)
    except KeyboardInterrupt:
        batch.interrupted = True
    _stop_following(batch, tasks, versions, tally)
    return tally.results
