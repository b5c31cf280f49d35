"""`trainer-sync show --points`: every point, into a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from ...api import read_each
from ...backends.points.writer import require_arrow, write_csv, write_parquet
from ...compare.comparison import AFFECT_THE_FIGURES
from ...compare.files import check_place
from ...errors import UsageError, explain
from ...model import Run, counted
from ...privacy import scrub
from ...storage import place
from ..text import say, say_error, wrapped
from . import View

_WRITERS = {".csv": write_csv, ".parquet": write_parquet}


@dataclass
class _Tally:
    runs: int = 0
    points: int = 0
    failures: int = 0
    warnings: list[str] = field(default_factory=list)


def _only_file(sources: Sequence[Any], view: View) -> Path:
    if len(view.out) != 1 or view.out[0].suffix.lower() not in _WRITERS:
        raise UsageError("--points needs one --out FILE, whose name ends in .csv or .parquet.")
    ranking = view.ranking
    curves = view.curves
    ranks = ranking.sort or ranking.top or ranking.over or ranking.columns
    if ranks or curves.plot or curves.smooth or curves.log_y or curves.axis != "step" or view.as_json or view.verbose:
        raise UsageError(
            "--points writes every point as it is, so it takes no option that ranks, draws or prints. "
            "Choose with --match, --where and --include."
        )
    check_place(view.out[0], sources)
    if view.out[0].suffix.lower() == ".parquet":
        require_arrow()
    return view.out[0]


def _runs(sources: Sequence[Any], options: Mapping[str, Any], tally: _Tally) -> Iterator[Run]:
    for _, run in read_each(sources, options):
        if isinstance(run, Exception):
            say_error(f"Error: {scrub(str(run))}")
            tally.failures += 1
            continue
        tally.runs += 1
        tally.points += run.history.points + len(run.scores)
        tally.warnings += [f"{run.name}: {note}" for note in run.notes if note.kind in AFFECT_THE_FIGURES]
        yield run


def write_points(sources: Sequence[Any], options: Mapping[str, Any], view: View, settings: Sequence[str]) -> int:
    """Returns the exit status."""
    path = _only_file(sources, view)
    tally = _Tally()
    runs = _runs(sources, options, tally)
    if (first := next(runs, None)) is None:
        return 2
    is_whole = not any(map(options.get, ("include", "exclude", "rename", "step_key")))
    try:
        with place(path).replacing() as file:
            _WRITERS[path.suffix.lower()](chain([first], runs), file, is_whole=is_whole)
    except OSError as error:
        raise explain(error, str(path)) from error
    say(f"Wrote {path}: {counted(tally.points, 'point')} of {counted(tally.runs, 'run')}")
    for warning in tally.warnings:
        print(wrapped(scrub(warning), "- "))
    if settings and options.keys() - {"jobs"}:
        print(wrapped(f"Settings from {' and '.join(settings)}", rest="    "))
    return int(bool(tally.failures))
