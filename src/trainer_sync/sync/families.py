"""Parents and groups, for a destination that nests its runs."""

from ..contract import Exporter, Held
from ..model import GROUP_TAG, Manifest, Run, digest
from .destination import Destination


def group_fingerprint(group: str) -> str:
    return digest([GROUP_TAG, group])


def parent_for(run: Run, destination: Destination, exporter: Exporter, notes: list[str]) -> str | None:
    """The id of the run's parent in the destination. One is made if the source has only a group."""
    if not exporter.limits.parents:
        return run.parent
    for fingerprint in (digest(run.parent), run.parent) if run.parent else ():
        catalog = destination.current(exporter, run.project, fingerprint)
        if parent := catalog.original(fingerprint) or next(iter(catalog.with_fingerprint(fingerprint)), None):
            return parent.id
    if run.group is None:
        return None
    fingerprint = group_fingerprint(run.group)
    with destination.turns.lock("groups"):
        if made := destination.current(exporter, run.project, fingerprint).with_fingerprint(fingerprint):
            return made[0].id
        manifest = Manifest(fingerprint=fingerprint, origin=fingerprint)
        group = Run(name=run.group, project=run.project, start_ms=run.start_ms, tags={GROUP_TAG: "true"})
        try:
            with destination.turns.writing(fingerprint):
                parent_id = destination.create(exporter, group, manifest)
                exporter.update(parent_id, group.but(end_ms=run.end_ms), manifest)
        except BaseException:
            destination.suspect(fingerprint)
            raise
        destination.record(run.project, Held(parent_id, run.group, manifest))
    notes.append(f"the parent run {run.group} is made for its group")
    return parent_id
