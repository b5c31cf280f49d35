"""Sources and destinations that overlap: a push must not read what it writes, and a copy must outlast its source."""

from collections.abc import Sequence
from pathlib import Path

from ..contract import Exporter
from ..errors import UsageError
from ..model import Entry
from ..options import Options
from ..pipeline.discover.locations import Location
from ..pipeline.ledger import SHARED


def _is_source(exporter: Exporter, source: Location) -> bool:
    same_folder = source.folder and exporter.folder and source.folder.resolve() == exporter.folder.resolve()
    return bool(same_folder) or source.address == exporter.address


def written_folders(sources: Sequence[Location], exporters: Sequence[Exporter], options: Options) -> frozenset[Path]:
    """The folders that the sources must not scan. A store may be on both sides only with a project for each."""
    folders: set[Path] = set()
    for exporter in exporters:
        if exporter.folder and exporter.folder.resolve() in folders:
            raise UsageError(f"{exporter.location} shares its folder with another destination. Give each its own.")
        if not any(_is_source(exporter, source) for source in sources):
            folders |= {exporter.folder.resolve()} if exporter.folder else set()
        elif not exporter.limits.projects:
            raise UsageError(f"{exporter.location} is both source and destination. Choose another for --to.")
        elif not (options.project and options.from_project) or (
            exporter.project(options.project, None) in options.from_project
        ):
            raise UsageError(
                f"{exporter.location} is both source and destination. Choose another for --to, or copy between two "
                "of its projects with --from-project OLD --project NEW."
            )
    return frozenset(folders)


def copies_inside(source: Location, exporter: Exporter) -> list[Entry]:
    """An entry for the verdict, if deleting the source would delete the destination."""
    if _is_source(exporter, source):  # two projects of one store
        return []
    if source.folder and exporter.folder and exporter.folder.resolve().is_relative_to(source.folder.resolve()):
        return [Entry(SHARED, exporter.location, "the destination lies inside the source")]
    return []
