"""Which tags, description and parent a push writes. The manifest remembers what we last wrote: three sides."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from ...contract import Limits
from ...model import Manifest, Note, Run, digest
from ...model.run import EARLIER_PARAM_TAG, OWN_TAGS, STATUS_TAG, TIMES_TAG
from ...model.written import DESCRIPTION, NAME, PARENT, Written
from ...privacy import mask_value
from ..match import Match
from ..notes import warning
from .fitting import fitted_description, fitted_tags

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


class _Decision(Enum):
    SEND = auto()
    HELD = auto()
    """The copy has the source's value already."""
    SETTLED = auto()
    """A push has written this value, and whatever the copy has now stays."""
    SNAPSHOT = auto()
    BOTH_CHANGED = auto()


def _has_lost_tags(match: Match) -> bool:
    """Whether the copy itself says so, as an archive can. In a tracker, somebody has deleted a tag that is gone."""
    notes = match.stored.notes if match.stored else []
    return any(note.entry and note.entry.kind == "tags" for note in notes)


def _decide(
    name: str, value: str, held: str | None, run: Run, before: Manifest, match: Match, given: Collection[str]
) -> _Decision:
    """The rule of three sides, for one label. `held` is its value in the copy."""
    is_ours = is_derived(name, run)
    is_unsent = before.writing and (held is None or is_ours)
    if was_written(before, name, value) and not (is_unsent or (held is None and _has_lost_tags(match))):
        return _Decision.SETTLED
    if held is None:
        return _Decision.SEND
    if held == value:
        return _Decision.HELD
    if mask_value(name, held) == value:  # `--no-mask` has sent it
        return _Decision.SETTLED
    if match.is_snapshot and not (is_ours or name in given):
        return _Decision.SNAPSHOT
    if is_ours or was_written(before, name, held):
        return _Decision.SEND
    return _Decision.BOTH_CHANGED


def for_held_copy(run: Run, before: Manifest, match: Match, limits: Limits, given: Collection[str] = ()) -> Labels:
    """The labels to send to a copy that exists. `given` are the tags from `--tag`.

    `run.status` is the one that the copy will have. `match.stored` is set if there are any `changed_labels`.
    """
    held = labels_of(match.stored, limits) if match.stored else {}
    decided: dict[_Decision, dict[str, str]] = {decision: {} for decision in _Decision}
    for name, value in _source_labels(run, before, match, limits).items():
        decided[_decide(name, value, held.get(name), run, before, match, given)][name] = value

    send = decided[_Decision.SEND]
    earlier: dict[str, str] = {}
    for name in send:
        if name in held and not (name == PARENT or is_derived(name, run) or name in given):
            earlier |= _earlier_values_tag(name, held, limits)
    written = Written(before.written_labels).updated(send | decided[_Decision.HELD])
    notes = warning("labels_both_changed", names=[name.lstrip("\0") for name in decided[_Decision.BOTH_CHANGED]])
    notes += warning("snapshot_differs", names=[name.lstrip("\0") for name in decided[_Decision.SNAPSHOT]])
    return Labels(send | earlier, written, notes)
