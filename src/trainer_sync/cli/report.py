"""The closing report of `push` and `verify`."""

import json
from collections import Counter
from collections.abc import Iterator

from ..model import Report, RunReport, counted
from .text import printable, say


def exit_status(report: Report) -> int:
    if report.interrupted:
        return 130
    return 2 if report.nothing_read else int(not report.ok)


def _headline(entry: RunReport, dry_run: bool) -> str:
    line = f"  {entry.outcome:<9}  {entry.name}"
    if entry.outcome in ("created", "extended", "forked"):
        line += f"  ({entry.sent:,} of {counted(entry.points, 'point')} {'to send' if dry_run else 'sent'})"
    elif entry.outcome not in ("failed", "skipped"):
        line += f"  ({counted(entry.points, 'point')})"
    return f"{line}  {entry.url}" if entry.url else line


def _lines(report: Report) -> Iterator[str]:
    by_destination: dict[str, list[RunReport]] = {}
    for entry in report.runs:
        by_destination.setdefault(entry.destination, []).append(entry)
    for destination, entries in by_destination.items():
        yield destination
        everywhere = set.intersection(*({*entry.notes} for entry in entries)) if len(entries) > 1 else set()
        for entry in entries:
            yield _headline(entry, report.dry_run)
            yield from (f"{'':13}- {note}" for note in entry.notes if note not in everywhere)
        yield from (f"  Every run: {note}" for note in entries[0].notes if note in everywhere)
        if destination in report.views and any(entry.run_id for entry in entries):
            yield f"  View with: {report.views[destination]}"
    outcomes = Counter(entry.outcome for entry in report.runs)
    totals = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()) or "No runs"
    yield f"{totals}." + " Dry run: nothing was written." * report.dry_run


def print_report(report: Report, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report.model_dump(), indent=2), flush=True)
    elif not report.nothing_read:
        print("\n".join(map(printable, _lines(report))), flush=True)
    failures: dict[str, list[str]] = {}
    for entry in report.runs:
        if entry.error:
            failures.setdefault(entry.error, []).append(entry.name)
    for error, names in failures.items():
        first, *others = dict.fromkeys(names)
        which = f"{first} and {counted(len(others), 'other run')}" if others else first
        say(f"Error: {error}" if report.nothing_read else f"Error in {which}: {error}")
    if report.interrupted:
        say(
            f"Interrupted after {counted(sum(entry.sent for entry in report.runs), 'point')}. The same command goes on."
        )
