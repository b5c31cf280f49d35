"""Names the copies whose runs the source no longer has. They stay."""

from collections.abc import Sequence
from contextlib import suppress

from ...contract import Removes
from ...errors import TrainerSyncError
from ...model import Manifest, digest
from ..discover.memory import MEMORY
from ..match.catalog import Catalog
from ..notes import remark
from ..report import Result
from .destination import Destination
from .load import Context


def name_deleted_runs(results: Sequence[Result], destination: Destination, context: Context) -> None:
    """Names, in a note on the first result, the copies whose runs the source no longer has.

    It says nothing after a failure, since a run that has failed owns no copy and may well be there.
    """
    results = [result for result in results if result.destination == destination.exporter.location]
    if not (results and context.options.takes_every_run) or any(result.outcome == "failed" for result in results):
        return
    stores = {digest(address) for address, _ in context.items.ids if address != MEMORY}
    fingerprints = {owner.manifest.fingerprint for owner in destination.owners.values()}
    fingerprints |= {result.fingerprint for result in results if result.fingerprint}
    names = []
    for catalog in _catalogs(results, destination, context):
        for run_id, manifest in catalog.copies.items():
            if run_id in destination.owners or not _has_lost_its_source(manifest, stores, fingerprints, context):
                continue
            if held := catalog.get(run_id):
                names.append(held.name)
    results[0].notes += remark("deleted_in_source", names=names)


def _has_lost_its_source(copy: Manifest, stores: set[str], fingerprints: set[str], context: Context) -> bool:
    """Whether the copy came from one of the command's `stores`, whose runs now have these `fingerprints`."""
    if copy.superseded:
        return False
    # The folders of a sweep may begin alike, so for a folder the fingerprint says nothing.
    if copy.listed_in in stores and copy.origin not in context.items.by_origin:
        return True
    return copy.follows in stores and copy.fingerprint not in fingerprints


def _catalogs(results: Sequence[Result], destination: Destination, context: Context) -> list[Catalog]:
    """A whole project may be gone. Listing them all is costly, so only `verify --all` of a whole store does."""
    exporter = destination.exporter
    options = context.options
    projects = dict.fromkeys(result.project for result in results)
    catalogs = [destination.catalog(project) for project in projects]
    is_whole_store = context.items.has_projects and not (options.project or options.from_project)
    is_whole_store &= exporter.limits.projects
    if context.verb == "verify" and options.all and is_whole_store and isinstance(exporter, Removes):
        with suppress(TrainerSyncError):
            others = [project for project in exporter.projects() if project not in projects]
            catalogs += filter(None, map(destination.catalog_if_open, others))
    return catalogs
