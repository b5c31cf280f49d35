"""Names the copies whose runs the source no longer has. They stay."""

from collections.abc import Sequence
from contextlib import suppress

from ...contract import Removes
from ...errors import TrainerSyncError
from ...model import digest
from ..discover.memory import MEMORY
from ..match.catalog import Catalog
from ..notes import remark
from ..report import Result
from .destination import Destination
from .load import Context


def name_deleted_runs(results: Sequence[Result], destination: Destination, context: Context) -> None:
    """The note goes to the first result. A run that has failed owns no copy, and may well be there."""
    results = [result for result in results if result.destination == destination.exporter.location]
    if not (results and context.options.takes_every_run) or any(it.outcome == "failed" for it in results):
        return
    stores = {digest(address) for address, _ in context.items.ids if address != MEMORY}
    present = {owner.manifest.fingerprint for owner in destination.owners.values()}
    present |= {result.fingerprint for result in results if result.fingerprint}
    names = []
    for catalog in _catalogs(results, destination, context):
        for run_id, manifest in catalog.copies.items():
            has_left_its_tree = manifest.listed_in in stores and manifest.origin not in context.items.by_origin
            if not (manifest.follows in stores or has_left_its_tree) or manifest.superseded:
                continue
            if manifest.fingerprint in present and not has_left_its_tree:  # the folders of a sweep may begin alike
                continue
            if run_id not in destination.owners and (held := catalog.get(run_id)):
                names.append(held.name)
    results[0].notes += remark("deleted_in_source", names=names)


def _catalogs(results: Sequence[Result], destination: Destination, context: Context) -> list[Catalog]:
    """A whole project may be gone. Listing them all is costly, so only `verify --all` of a whole store does."""
    exporter, options = destination.exporter, context.options
    projects = dict.fromkeys(result.project for result in results)
    catalogs = [destination.catalog(project) for project in projects]
    is_whole_store = context.items.has_projects and not (options.project or options.from_project)
    is_whole_store &= exporter.limits.projects
    if context.verb == "verify" and options.all and is_whole_store and isinstance(exporter, Removes):
        with suppress(TrainerSyncError):
            others = [project for project in exporter.projects() if project not in projects]
            catalogs += filter(None, map(destination.catalog_if_open, others))
    return catalogs
