"""Parents and groups, for a destination that nests its runs."""

from ..contract import Exporter, Held
from ..model import GROUP_TAG, Manifest, Run, digest
from .destination import Destination


def group_fingerprint(group: str) -> str:
    return digest([GROUP_TAG, group])


def parentless_group(run: Run) -> str | None:
    """The run's group, if no run of the source stands for it."""
    return None if run.parent else run.group


def held_parent(run: Run, destination: Destination, exporter: Exporter, notes: list[str]) -> str | None:
    """The id of the run's parent in the destination."""
    if not (exporter.limits.parents and run.parent):
        return run.parent
    for fingerprint in (digest(run.parent), run.parent):
        catalog = destination.current(exporter, run.project, fingerprint)
        if parent := catalog.original(fingerprint) or next(iter(catalog.with_fingerprint(fingerprint)), None):
            return parent.id
    notes.append(f"its parent {run.group} is not in the destination; a push of both nests it")
    return None


def group_parent(name: str, run: Run, destination: Destination, exporter: Exporter, notes: list[str]) -> str:
    """The id of the parent run that stands for a group. The group's first run makes it."""
    fingerprint = group_fingerprint(name)
    with destination.turns.lock("groups"):
        if made := destination.current(exporter, run.project, fingerprint).with_fingerprint(fingerprint):
            return made[0].id
        manifest = Manifest(fingerprint=fingerprint, origin=fingerprint)
        group = Run(name=name, project=run.project, start_ms=run.start_ms, tags={GROUP_TAG: "true"})
        try:
            with destination.turns.writing(fingerprint):
                parent_id = destination.create(exporter, group, manifest)
                exporter.update(parent_id, group.but(end_ms=run.end_ms), manifest)
        except BaseException:
            destination.suspect(fingerprint)
            raise
        destination.record(run.project, Held(parent_id, name, manifest))
    notes.append(f"the parent run {name} is made for its group")
    return parent_id
