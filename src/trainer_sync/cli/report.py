"""The closing report of a command: the outcomes, where the runs went, the warnings, and then the remarks."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ..model import EXPERIMENTS, Report, RunReport, Verdict, counted, listed
from ..privacy import printable
from .notes import grouped_notes, without_specifics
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
    if report.nothing_read:
        return 2
    return 0 if report.ok else 1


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
    points = None
    if entry.outcome in _WRITES:
        part = "" if entry.sent == entry.points else f"{entry.sent:,} of "
        points = f"({part}{counted(entry.points, 'point')} {'to send' if dry_run else 'sent'})"
    elif entry.points and entry.outcome not in ("failed", "skipped"):
        points = f"({counted(entry.points, 'point')})"
    return _joined(printable(f"  {entry.outcome:<9}  {entry.name}"), points, entry.url)


def _worth_a_line(entries: list[RunReport]) -> list[RunReport]:
    """All of a few runs. Of many, some of each outcome that is news, the most urgent first."""
    if len(entries) <= _MOST_RUNS:
        return entries
    by_outcome: dict[str, list[RunReport]] = {}
    for entry in sorted(entries, key=lambda entry: entry.outcome not in _URGENT):
        if entry.outcome not in _ROUTINE:
            by_outcome.setdefault(entry.outcome, []).append(entry)
    chosen = []
    for outcome, with_outcome in by_outcome.items():
        most = _MOST_RUNS // 2 if outcome in _URGENT else 3
        chosen += with_outcome[:most]
    return chosen or entries[:1]  # its URL leads to the others


def _heading(destination: str, entries: list[RunReport], *, several: bool) -> str:
    projects = list(dict.fromkeys(entry.project for entry in entries if entry.project))
    heading = f"In {destination}"
    if projects:
        noun = "project" if len(projects) == 1 else "projects"
        heading += f", {noun} {listed(projects, 3)}"
    if several:
        heading += f": {_totals(entries)}"
    return wrapped(heading, rest="    ")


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
            outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in entry.outcomes.items()) or "none"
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


def _advice(verdict: Verdict) -> str:
    sentences = []
    if "files" in verdict.missing:
        sentences.append("`push --all` copies a run's files.")
    if "weights" in verdict.missing:
        sentences.append("Copy weights yourself.")
    return " ".join([*sentences, "`--accept KIND` accepts what you can do without."])


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    source = printable(verdict.source)
    destination = printable(verdict.destination)
    runs = counted(verdict.runs, "chosen run" if verdict.partial else "run")
    if verdict.everything:
        yield f"Everything in the {runs} of {source} is in {destination}."
    elif verdict.missing:
        yield f"Keep {source} ({runs}). Not in {destination}, or not checked:"
        yield from _counts(verdict.missing)
        yield wrapped(_advice(verdict))
    elif verdict.accepted:
        yield f"{destination} has the {runs} of {source}, and lacks only what you accept."
    else:
        yield f"{destination} has the whole of the chosen projects of {source}. The rest was not looked at."
    if verdict.accepted:
        yield "Accepted as lost"
        yield from _counts(verdict.accepted)
    if verdict.asked_for:
        yield wrapped(f"{source} cannot be asked for all that it holds. It was asked for {verdict.asked_for}.")


def _destination_lines(report: Report, destination: str, entries: list[RunReport], *, verbose: bool) -> Iterator[str]:
    """The runs in one destination, and the command that shows them."""
    shown = entries if verbose else _worth_a_line(entries)
    for entry in shown:
        yield from _run_lines(entry, report.dry_run)
        if verbose:
            for note in sorted(entry.note_details, key=lambda note: note.level == "remark"):
                yield wrapped(note.text, f"    {note.level + ':':<9}")
    if len(shown) < len(entries):
        yield f"  and {len(entries) - len(shown):,} more, which --verbose lists"
    if destination in report.views and any(entry.run_id for entry in entries):
        command, _, comment = report.views[destination].partition("  # ")
        yield from _joined("  View with:", command, f"# {comment}" if comment else None)


def _note_lines(report: Report, level: str, title: str) -> Iterator[str]:
    if notes := list(grouped_notes(report.runs, level)):
        yield f"\n{title}"
        yield from (wrapped(note, "  - ") for note in notes)


def _lines(report: Report, settings: Sequence[str], *, quiet: bool, verbose: bool) -> Iterator[str]:
    summary = f"{_totals(report.runs)}."
    if report.dry_run:
        summary += " Dry run: nothing was written."
    yield wrapped(summary)
    by_destination: dict[str, list[RunReport]] = {}
    for entry in report.runs:
        by_destination.setdefault(entry.destination, []).append(entry)
    for destination, entries in by_destination.items():
        heading = _heading(destination, entries, several=len(by_destination) > 1)
        if quiet:
            yield heading
        else:
            yield f"\n{heading}"
            yield from _destination_lines(report, destination, entries, verbose=verbose)
    yield from _entity_lines(report)
    if not verbose:  # which has listed each note under its run
        yield from _note_lines(report, "warning", "Warnings")
        if not quiet:
            yield from _note_lines(report, "remark", "Remarks")
    if settings and not quiet:
        yield "\n" + wrapped(f"Settings from {' and '.join(settings)}", rest="    ")
    yield from _asset_lines(report)


def _causes(errors: Collection[str], verbose: bool) -> list[list[str]]:
    """The errors in groups. Where there are many, those that differ only in a path or a number share a group."""
    if verbose or len(errors) <= _MOST_ERRORS:
        return [[error] for error in errors]
    groups: dict[str, list[str]] = {}
    for error in errors:
        groups.setdefault(without_specifics(error), []).append(error)
    return list(groups.values())


def _run_errors(report: Report, verbose: bool) -> Iterator[str]:
    """Each cause once, with the runs that it has failed."""
    names_by_error: dict[str, dict[str, None]] = {}
    for entry in report.runs:
        if entry.error:
            names_by_error.setdefault(entry.error, {})[entry.name] = None
    causes = _causes(names_by_error, verbose)
    shown = causes if verbose else causes[:_MOST_ERRORS]
    for first, *alike in shown:
        name, *others = names_by_error[first]
        which = f"{name} and {counted(len(others), 'other run')}" if others else name
        yield f"Error: {first}" if report.nothing_read else f"Error in {which}: {first}"
        if more := [name for error in alike for name in names_by_error[error]]:
            yield f"The same kind of error in {counted(len(more), 'other run')}: {listed(more, 3)}."
    if len(shown) < len(causes):
        yield f"And {counted(len(causes) - len(shown), 'more error')}, which --verbose lists."


def _entity_errors(report: Report, verbose: bool) -> Iterator[str]:
    # Where the destination is at fault, the runs' errors have said so.
    run_errors = tuple({entry.error for entry in report.runs if entry.error})
    for entity in report.entities:
        errors = [error for error in entity.errors if not error.endswith(run_errors)]
        shown = errors if verbose else errors[:_MOST_ERRORS]
        yield from (f"Error in {entity.kind}: {error}" for error in shown)


def print_report(
    report: Report,
    *,
    as_json: bool,
    quiet: bool = False,
    verbose: bool = False,
    settings: Sequence[str] = (),
    watching: bool = False,
) -> None:
    if as_json:
        print(json.dumps(report.model_dump(), indent=2), flush=True)
    elif not report.nothing_read:
        print("\n".join(_lines(report, settings, quiet=quiet, verbose=verbose)), flush=True)
    for line in (*_run_errors(report, verbose), *_entity_errors(report, verbose)):
        say_error(line)
    if report.interrupted:
        sent = counted(sum(entry.sent for entry in report.runs), "point")
        if watching:  # a signal is the usual way to end a watch
            say_error(f"Stopped watching, with {sent} sent. Run the same command again to go on.")
        else:
            say_error(f"Interrupted after {sent}. Run the same command again to send any that are left.")
