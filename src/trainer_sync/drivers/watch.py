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


def _poll(batch: Following) -> list[Result]:
    tally, context = _Tally(), batch.context
    stop = context.options.stop
    pause = stop.wait if stop else sleep
    versions: dict[str, Any] = {}
    tasks: list[Task] = []
    try:
        while not batch.interrupted:
            last, tasks = bool(stop and stop.is_set()), batch.discover()
            items = [_with_files(task, context) for task in tasks]
            tally.forget_errors({item.label for item in items})
            changed = {item.label for item in items if item.version is None or versions.get(item.label) != item.version}
            changed |= {result.source for result in tally.results if result.is_waiting} & {it.label for it in items}
            if changed:
                tally.add(results := batch.run([task for task in tasks if task.item.label in changed], tasks))
                changed -= {result.source for result in results if result.outcome == "failed"}
                versions |= {item.label: item.version for item in items if item.label in changed}
            if not tasks:
                context.observer.waiting("No runs yet; waiting.")
            elif batch.passed_over.labels and not tally.results:
                context.observer.waiting(f"{batch.passed_over.why(context.options)} Waiting.")
            if last:
                break
            if not batch.interrupted:
                pause(context.options.interval)
    except KeyboardInterrupt:
        batch.interrupted = True
    # Nobody follows the unfinished runs from here on, so they must not stay `running`.
    context.options = replace(context.options, watch=False)
    running = ({result.source for result in tally.results if result.running} | batch.without_digest) & versions.keys()
    if followed := [task for task in tasks if task.item.label in running]:
        tally.add(batch.run(followed, tasks))
    return tally.results
