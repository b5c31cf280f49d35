"""The tables by kind that close a report: what was sent, and what `verify` has not found."""

from collections import Counter
from collections.abc import Iterator

from ..model import EXPERIMENTS, Report, Verdict, counted
from ..privacy import printable
from .text import table, wrapped


def _indented(text: str) -> Iterator[str]:
    return (f"  {line}" for line in text.splitlines())


def entity_lines(report: Report) -> Iterator[str]:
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


def asset_lines(report: Report) -> Iterator[str]:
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
