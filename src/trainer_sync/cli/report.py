"""The closing report of a command: the outcomes, where the runs went, the warnings, and then the remarks."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from ..model import EXPERIMENTS, Report, RunReport, Verdict, counted, listed
from ..privacy import printable
from .notes import grouped_notes, shape
from .text import cells, columns, say_error, table, wrapped

_MOST_RUNS = 10
_MOST_ERRORS = 10
_WRITES = ("created", "extended", "forked", "replaced")
_URGENT = ("failed", "different", "missing", "kept", "forked")
_ROUTINE = ("unchanged", "identical")
_INDENT = " " * 13


def exit_status(report: Report) -> int:
    if report.interrupted:
        return 130
    return 2 if report.nothing_read else int(not report.ok)


def _totals(entries: Sequence[RunReport]) -> str:
    outcomes = Counter(entry.outcome for entry in entries)
    return ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()) or "No runs"


def _joined(head: str, *parts: str | None) -> Iterator[str]:
    """Each part goes on the line before it if it fits there, and is never broken."""
    for part in map(printable, filter(None, parts)):
        if cells(head) + 2 + cells(part) <= columns():
            head += f"  {part}"
        else:
            yield head
            head = _INDENT[: max(columns() - cells(part), 0)] + part
    yield head


def _run_lines(entry: RunReport, dry_run: bool) -> Iterator[str]:
    points = (
        None if entry.outcome in ("failed", "skipped") or not entry.points else f"({counted(entry.points, 'point')})"
    )
    if entry.outcome in _WRITES:
        part = "" if entry.sent == entry.points else f"{entry.sent:,} of "
        points = f"({part}{counted(entry.points, 'point')} {'to send' if dry_run else 'sent'})"
    return _joined(printable(f"  {entry.outcome:<9}  {entry.name}"), points, entry.url)


def _worth_a_line(entries: list[RunReport]) -> list[RunReport]:
    """All of a few runs. Of many, some of each outcome that is news, the most urgent first."""
    if len(entries) <= _MOST_RUNS:
        return entries
    by_outcome: dict[str, list[RunReport]] = {}
    for entry in sorted(entries, key=lambda entry: entry.outcome not in _URGENT):
        if entry.outcome not in _ROUTINE:
            by_outcome.setdefault(entry.outcome, []).append(entry)
    chosen = [entry for name, some in by_outcome.items() for entry in some[: _MOST_RUNS // 2 if name in _URGENT else 3]]
    return chosen or entries[:1]  # its URL leads to the others


def _place(destination: str, entries: list[RunReport], *, several: bool) -> str:
    projects = list(dict.fromkeys(entry.project for entry in entries if entry.project))
    where = f", {'projects' if projects[1:] else 'project'} {listed(projects, 3)}" if projects else ""
    return wrapped(f"In {destination}{where}" + f": {_totals(entries)}" * several, rest="    ")


def _indented(text: str) -> Iterator[str]:
    return (f"  {line}" for line in text.splitlines())


def _entity_lines(report: Report) -> Iterator[str]:
    """A push of runs alone makes experiments too, which is no news."""
    for destination in dict.fromkeys(entry.destination for entry in report.entities):
        entries = [entry for entry in report.entities if entry.destination == destination]
        if all(entry.kind == EXPERIMENTS and not entry.notes for entry in entries):
            continue
        yield "\n" + wrapped(f"Besides runs, in {destination}", rest="    ")
        for entry in entries:
            outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in entry.outcomes.items())
            yield f"  {entry.kind}: {outcomes}" + (f" ({counted(entry.bytes, 'byte')} of files)" if entry.bytes else "")
            for note in entry.note_details:
                yield wrapped(note.text, f"    {note.level + ':':<9}")


def _asset_lines(report: Report) -> Iterator[str]:
    totals: dict[str, dict[str, Counter[str]]] = {}
    for entry in report.runs:
        for kind, size in entry.assets.items():
            totals.setdefault(entry.destination, {}).setdefault(kind, Counter()).update(size)
    if totals or report.verdicts:
        yield ""
    several = len({entry.destination for entry in report.runs}) > 1
    for destination, sizes in totals.items():
        if several:
            yield f"For {destination}"
        rows = [(kind, f"{size['count']:,}", f"{size['bytes']:,}") for kind, size in sizes.items()]
        yield from _indented(table(("to send" if report.dry_run else "sent", "count", "bytes"), rows))
    for verdict in report.verdicts:
        yield from _verdict_lines(verdict)


def _counts(counts: dict[str, int]) -> Iterator[str]:
    return _indented(table(("kind", "count"), [(kind, f"{count:,}") for kind, count in counts.items()]))


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    source, destination = printable(verdict.source), printable(verdict.destination)
    runs = counted(verdict.runs, "chosen run" if verdict.partial else "run")
    if verdict.everything:
        yield f"Everything in the {runs} of {source} is in {destination}."
    elif verdict.missing:
        yield f"Keep {source}: with its {runs}, it has what {destination} lacks or was not checked for"
        yield from _counts(verdict.missing)
    elif verdict.accepted:
        yield f"{destination} has the {runs} of {source}, and lacks only what you accept."
    else:
        yield f"{destination} has the whole of the chosen projects of {source}. The rest was not looked at."
    if verdict.accepted:
        yield "Accepted as lost"
        yield from _counts(verdict.accepted)
    if verdict.asked_for:
        yield wrapped(f"{source} cannot be asked for all that it holds. It was asked for {verdict.asked_for}.")


def _lines(report: Report, settings: Sequence[str], *, quiet: bool, verbose: bool) -> Iterator[str]:
    yield wrapped(f"{_totals(report.runs)}." + " Dry run: nothing was written." * report.dry_run)
    by_destination: dict[str, list[RunReport]] = {}
    for entry in report.runs:
        by_destination.setdefault(entry.destination, []).append(entry)
    for destination, entries in by_destination.items():
        yield "\n" * (not quiet) + _place(destination, entries, several=len(by_destination) > 1)
        if quiet:
            continue
        shown = entries if verbose else _worth_a_line(entries)
        for entry in shown:
            yield from _run_lines(entry, report.dry_run)
            for note in sorted(entry.note_details, key=lambda note: note.level == "remark") if verbose else ():
                yield wrapped(note.text, f"    {note.level + ':':<9}")
        if len(shown) < len(entries):
            yield f"  and {len(entries) - len(shown):,} more, which --verbose lists"
        if destination in report.views and any(entry.run_id for entry in entries):
            command, _, comment = report.views[destination].partition("  # ")
            yield from _joined("  View with:", command, comment and f"# {comment}")
    yield from _entity_lines(report)
    for level, title in () if verbose else (("warning", "Warnings"), ("remark", "Remarks"))[: 1 if quiet else 2]:
        if notes := list(grouped_notes(report.runs, level)):
            yield f"\n{title}"
            yield from (wrapped(note, "  - ") for note in notes)
    if settings and not quiet:
        yield "\n" + wrapped(f"Settings from {' and '.join(settings)}", rest="    ")
    yield from _asset_lines(report)


def _errors(report: Report, verbose: bool) -> Iterator[str]:
    """Each cause once. Errors that differ only in a path or a number have the same cause."""
    names: dict[str, dict[str, None]] = {}
    for entry in report.runs:
        if entry.error:
            names.setdefault(entry.error, {})[entry.name] = None
    causes: dict[str, list[str]] = {}
    for error in names:
        causes.setdefault(error if verbose or len(names) <= _MOST_ERRORS else shape(error), []).append(error)
    for first, *alike in list(causes.values())[: None if verbose else _MOST_ERRORS]:
        name, *others = names[first]
        which = f"{name} and {counted(len(others), 'other run')}" if others else name
        yield f"Error: {first}" if report.nothing_read else f"Error in {which}: {first}"
        if more := [name for error in alike for name in names[error]]:
            yield f"The same kind of error in {counted(len(more), 'other run')}: {listed(more, 3)}."
    if not verbose and len(causes) > _MOST_ERRORS:
        yield f"And {counted(len(causes) - _MOST_ERRORS, 'more error')}, which --verbose lists."
    for kind in report.entities:
        # Where the destination is at fault, the runs' errors have said it.
        errors = [error for error in kind.errors if not any(error.endswith(known) for known in names)]
        yield from (f"Error in {kind.kind}: {error}" for error in errors[: None if verbose else _MOST_ERRORS])


def print_report(
    report: Report, *, as_json: bool, quiet: bool = False, verbose: bool = False, settings: Sequence[str] = ()
) -> None:
    if as_json:
        print(json.dumps(report.model_dump(), indent=2), flush=True)
    elif not report.nothing_read:
        print("\n".join(_lines(report, settings, quiet=quiet, verbose=verbose)), flush=True)
    for line in _errors(report, verbose):
        say_error(line)
    if report.interrupted:
        sent = counted(sum(entry.sent for entry in report.runs), "point")
        say_error(f"Interrupted after {sent}. The same command goes on.")
