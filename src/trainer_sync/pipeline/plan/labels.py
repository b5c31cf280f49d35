"""Which tags, description and parent a push writes. The manifest remembers what we last wrote: three sides."""

from collections.abc import Collection
from typing import NamedTuple

from ...contract import Limits
from ...model import Manifest, Note, Run, digest
from ...model.run import EARLIER_PARAM_TAG, OWN_TAGS, STATUS_TAG, TIMES_TAG
from ...model.written import Written
from ...privacy import mask_value
from ..match import Match
from ..notes import warning
from .fitting import fitted_description, fitted_tags

# No tag has a NUL, so these can share a mapping with the tags.
DESCRIPTION = "\0description"
PARENT = "\0parent"
NAME = "\0name"
_MOST_EARLIER = 100_000
SUPERSEDED = " (superseded)"
"""Ends the name of an old copy that stays beside the fresh one."""


class Labels(NamedTuple):
    send: dict[str, str]
    written: str
    """For the manifest, once they are sent."""
    notes: list[Note]

    def put_on(self, run: Run) -> Run:
        tags = {name: value for name, value in self.send.items() if name not in (DESCRIPTION, PARENT, NAME)}
        return run.replace(tags=tags, description=self.send.get(DESCRIPTION), parent=self.send.get(PARENT))


def labels_of(run: Run, limits: Limits) -> dict[str, str]:
    """The run's tags, description and parent, in the form that the destination holds them."""
    labels = fitted_tags(run, limits).values
    if description := fitted_description(run, limits):
        labels[DESCRIPTION] = description
    if limits.parents and run.parent:
        labels[PARENT] = run.parent
    return labels


def is_derived(name: str, run: Run) -> bool:
    """Whether the tag is our own account of the run, such as its progress. It follows the source whatever happens."""
    return name.startswith(OWN_TAGS) or (run.trainer and name.startswith("trainer."))


def was_written(manifest: Manifest, name: str, value: str) -> bool:
    """Whether this is the label's value as a push last wrote it."""
    written = Written(manifest.written_labels)
    if written.knows(name):
        return written.has(name, value)
    return digest(name)[:4] + digest(value)[:4] in manifest.tags.split()  # before version 3


def changed_labels(run: Run, before: Manifest, limits: Limits) -> list[str]:
    """The labels that the source has changed or added, and that somebody may have edited in the copy."""
    labels = labels_of(run, limits)
    return [name for name in labels if not (is_derived(name, run) or was_written(before, name, labels[name]))]


def for_new_copy(run: Run, limits: Limits) -> Labels:
    labels = labels_of(run, limits)
    if run.trainer or run.status != "finished":
        labels[STATUS_TAG] = run.status
    if run.parent and not limits.parents:
        labels[PARENT] = run.parent
    return Labels(labels, Written(None).updated(labels | {NAME: run.name[: limits.max_run_name_length]}), [])


def _earlier_values_tag(name: str, held: dict[str, str], limits: Limits) -> dict[str, str]:
    """A tag with the label's earlier values, the latest first. A restored store looks just like an edited one."""
    tag = f"{EARLIER_PARAM_TAG}{'description' if name == DESCRIPTION else f'tags.{name}'}"[: limits.max_name_length]
    values = dict.fromkeys(filter(None, (held[name], held.get(tag))))
    return {tag: "; ".join(values)[: limits.max_tag_length or _MOST_EARLIER]}


def _source_labels(run: Run, before: Manifest, match: Match, limits: Limits) -> dict[str, str]:
    """The source's labels, with the status and the kind of times that the copy will have."""
    labels = labels_of(run, limits)
    if run.trainer or run.status != "finished" or before.status != "finished" or STATUS_TAG in labels:
        labels[STATUS_TAG] = run.status
    is_retimed = match.revision is not None and match.revision.brings_logged_times
    if TIMES_TAG not in labels or is_retimed or before.writing or was_written(before, TIMES_TAG, labels[TIMES_TAG]):
        return labels
    # The points that are there keep their times.
    if not match.diff.absent:
        del labels[TIMES_TAG]
    elif before.records:
        labels[TIMES_TAG] = "mixed"
    return labels


def for_held_copy(run: Run, before: Manifest, match: Match, limits: Limits, given: Collection[str] = ()) -> Labels:
    """The labels to send to a copy that exists. `given` are the tags from `--tag`.

    `run.status` is the one that the copy will have. `match.stored` is set if there are any `changed_labels`.
    """
    ours = _source_labels(run, before, match, limits)
    theirs = labels_of(match.stored, limits) if match.stored else {}
    send = {}
    held = {}
    both_changed = []
    older = []
    earlier: dict[str, str] = {}
    for name, value in ours.items():
        is_unsent = before.writing and (name not in theirs or is_derived(name, run))
        if was_written(before, name, value) and not is_unsent:
            continue
        is_from_source = not (is_derived(name, run) or name in given)
        if theirs.get(name) == value:
            held[name] = value
        elif name in theirs and mask_value(name, theirs[name]) == value:  # `--no-mask` has sent it
            continue
        elif match.is_snapshot and name in theirs and is_from_source:
            older.append(name.lstrip("\0"))
        elif is_derived(name, run) or name not in theirs or was_written(before, name, theirs[name]):
            send[name] = value
            if name in theirs and name != PARENT and is_from_source:
                earlier |= _earlier_values_tag(name, theirs, limits)
        else:
            both_changed.append(name.lstrip("\0"))
    written = Written(before.written_labels).updated(send | held)
    return Labels(
        send | earlier,
        written,
        warning("labels_both_changed", names=both_changed) + warning("snapshot_differs", names=older),
    )
