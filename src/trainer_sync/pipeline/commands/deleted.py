"""Names the copies whose runs a tracker no longer has. They stay."""

from collections.abc import Sequence

from ...model import digest
from ...options import Options
from ..notes import remark
from ..report import Result
from .destination import Destination
from .load import Context


def _takes_every_run(options: Options) -> bool:
    is_merging = options.from_project and options.project
    return not (options.match or options.run or options.is_choosing or options.join or options.watch or is_merging)


def name_deleted_runs(results: Sequence[Result], destination: Destination, context: Context) -> None:
    """The note goes to the first result. A run that has failed owns no copy, and may well be there."""
    results = [result for result in results if result.destination == destination.exporter.location]
    if not (results and _takes_every_run(context.options)) or any(it.outcome == "failed" for it in results):
        return
    stores = {digest(address) for address, _ in context.items.ids}
    present = {owner.manifest.fingerprint for owner in destination.owners.values()}
    present |= {result.fingerprint for result in results if result.fingerprint}
    names = []
    for project in dict.fromkeys(result.project for result in results):
        catalog = destination.catalog(project)
        for run_id, manifest in catalog.copies.items():
            is_gone = manifest.follows in stores and manifest.fingerprint not in present and not manifest.superseded
            if is_gone and run_id not in destination.owners and (held := catalog.get(run_id)):
                names.append(held.name)
    results[0].notes += remark("deleted_in_source", names=names)
