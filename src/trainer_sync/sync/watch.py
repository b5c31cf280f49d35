"""Follows sources by polling, which also works on network file systems."""

import threading
from typing import Any

from ..model import Report, RunReport
from .engine import Engine
from .push import FORK_NOTE
from .reading import Task


class _Tally:
    """One entry for each run and destination, over all polls."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], dict[str | None, RunReport]] = {}

    def add(self, report: Report) -> None:
        for entry in report.runs:
            self._entries.setdefault((entry.source, entry.destination), {}).pop(None, None)
        for entry in report.runs:
            runs = self._entries[entry.source, entry.destination]
            if before := runs.get(entry.run_id):
                first = before.outcome
                if entry.outcome in ("extended", "unchanged") and first not in ("failed", "unchanged"):
                    forks = [note for note in before.notes if note.startswith(FORK_NOTE)]
                    entry = entry.model_copy(update={"outcome": first, "notes": entry.notes + forks})
                entry = entry.model_copy(update={"sent": before.sent + entry.sent})
            runs[entry.run_id] = entry

    def forget_errors(self, present: set[str]) -> None:
        """An error about something that has since gone, or come, is no longer news."""
        for (source, _), runs in self._entries.items():
            if source not in present:
                runs.pop(None, None)

    @property
    def entries(self) -> list[RunReport]:
        return [entry for runs in self._entries.values() for entry in runs.values()]


def watch(engine: Engine, interval: float, stop: threading.Event) -> Report:
    """Push what changes until `stop` is set or the user interrupts."""
    tally, final = _Tally(), engine.new_report()
    versions: dict[str, Any] = {}
    tasks: list[Task] = []
    try:
        while not final.interrupted:
            last = stop.is_set()
            tasks, failures = engine.discover()
            tally.forget_errors({task.item.label for task in tasks})
            changed = [
                task
                for task in tasks
                if task.item.version is None or versions.get(task.item.label) != task.item.version
            ]
            if changed or failures:
                report = engine.run(changed, failures)
                tally.add(report)
                final.interrupted = report.interrupted
                failed = {entry.source for entry in report.runs if entry.outcome == "failed"}
                versions |= {task.item.label: task.item.version for task in changed if task.item.label not in failed}
            if not tasks and not failures:
                engine.observer.waiting("No runs yet; waiting.")
            if last:
                break
            if not final.interrupted:
                stop.wait(interval)
    except KeyboardInterrupt:
        final.interrupted = True
    # Nobody follows the unfinished runs from here on, so they must not stay `running`.
    engine.options = engine.options.model_copy(update={"watching": False})
    followed = [task for task in tasks if task.item.label in engine.running and task.item.label in versions]
    if followed:
        tally.add(engine.run(followed))
    final.runs, final.nothing_read = tally.entries, False
    return final
