"""`--out`: the table, the curves or both as files, each in the format that its name ends with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError, explain
from ..model import counted, listed
from ..storage import place
from . import figure, latex, page, tables
from .board import Board
from .curves import Curves

_TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": latex.as_latex}
_PICTURES = (".png", ".svg", ".pdf")
_PAGE = ".html"
_MOST_PANELS = 24


def check_place(path: Path, sources: Sequence[object]) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"--out {path}: there is no folder {path.parent}. Make it first.")
    typed = [str(source) for source in sources if isinstance(source, str | Path)]
    if path.resolve() in {Path(name).resolve() for source in typed for name in (source, source.partition(":")[2])}:
        raise UsageError(f"--out {path} is a source too. Choose another name.")


@dataclass(frozen=True)
class Files:
    paths: Sequence[Path]
    curves: Curves
    """As the user has asked for them."""

    @property
    def pictures(self) -> list[Path]:
        return [path for path in self.paths if path.suffix.lower() in _PICTURES]

    @property
    def has_page(self) -> bool:
        return any(path.suffix.lower() == _PAGE for path in self.paths)

    @property
    def has_curves(self) -> bool:
        return bool(self.pictures) or self.has_page

    @property
    def curves_to_read(self) -> Curves:
        if not self.has_curves:
            return self.curves
        return self.curves.for_files(picture=bool(self.pictures), page=self.has_page)

    def check(self, sources: Sequence[object]) -> None:
        """Checks the paths before the reading, which may take minutes."""
        for path in self.paths:
            if path.suffix.lower() not in (*_TABLES, *_PICTURES, _PAGE):
                raise UsageError(
                    f"--out {path}: the name must end in .csv, .md or .tex for the table, .png, .svg or .pdf for the "
                    "curves, or .html for both. With --points it ends in .csv or .parquet."
                )
            check_place(path, sources)
        curves = self.curves
        if not (curves.plot or self.has_curves) and (curves.smooth or curves.log_y or curves.axis != "step"):
            raise UsageError(
                "--x, --smooth and --log-y are for curves. Add --plot METRIC, or --out with .png or .html."
            )
        if not 0 <= curves.smooth < 1:
            raise UsageError("--smooth is a weight from 0 to below 1, as in TensorBoard. Try 0.9.")
        if self.pictures:
            figure.require()
        if self.has_page:
            page.require()

    def write(self, board: Board) -> None:
        if self.pictures:
            self._check_panels(board)
        for path in self.paths:
            content = self._content(path.suffix.lower(), board)
            try:
                place(path).write(content)
            except OSError as error:
                raise explain(error, str(path)) from error

    def _check_panels(self, board: Board) -> None:
        panels = len({line.metric for lines in figure.drawn(board, self.curves) for line in lines})
        if not panels:
            raise UsageError("These runs have no such curve to draw. Name a metric with --plot, or try --x step.")
        if panels > _MOST_PANELS:
            raise UsageError(f"--plot chooses {panels:,} metrics, and a picture holds {_MOST_PANELS}. Narrow the glob.")

    def _content(self, suffix: str, board: Board) -> bytes:
        if suffix in _TABLES:
            return _TABLES[suffix](board)
        if suffix == _PAGE:
            return page.page(board, self.curves)
        return figure.picture(board, self.curves, suffix[1:])

    def not_drawn(self, board: Board) -> Iterator[str]:
        """Notes on what the curves lack."""
        if self.has_page:
            yield from page.left_out(board)
        if not (self.curves.plot or self.pictures):
            return
        chosen = zip(board.rows, figure.drawn(board, self.curves), strict=True)
        if bare := [row.name for row, lines in chosen if not lines]:
            lacking = "the metric or an epoch" if self.curves.axis == "epoch" else "the metric"
            yield f"{counted(len(bare), board.noun)} not drawn, for lack of {lacking}: {listed(bare)}"
