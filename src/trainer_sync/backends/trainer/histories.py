"""Sorts a folder's states into the distinct histories that they are snapshots of."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from ...errors import PermanentError, TrainerSyncError, explain
from ...model import History, canonical, counted
from .layout import RunFolder, Snapshot
from .state import State


@dataclass
class Member:
    snapshot: Snapshot
    records: int
    written_ms: float


@dataclass
class Lineage:
    """One history: its longest state, and the snapshots that are prefixes of it, the longest first."""

    state: State
    members: list[Member] = field(default_factory=list)
    root_is_behind: bool = False

    @property
    def has_root(self) -> bool:
        return any(member.snapshot.checkpoint is None for member in self.members)


def _body(history: History) -> History:
    return history.take(~history.is_ending)


def _begins_with(long: History, short: History) -> bool:
    head = long.between(0, len(short))
    return (
        np.array_equal(head.steps, short.steps)
        and head.series.keys() == short.series.keys()
        and all(
            np.array_equal(head.series[name].rows, rows)
            and np.array_equal(canonical(head.series[name].values), canonical(values))
            for name, (rows, values) in short.series.items()
        )
    )


def _adopt_ending(lineage: Lineage, root: State) -> None:
    """A finished run is training on from a checkpoint. Its old ending goes where it was logged."""
    history, ending = lineage.state.history, root.history.take(root.history.is_ending)
    if len(ending) and not len(history.ending_rows):
        cut = len(_body(root.history))
        parts = [history.between(0, cut), ending, history.between(cut, len(history))]
        lineage.state = replace(lineage.state, history=History.join(parts))


def _place(state: State, member: Member, lineages: list[Lineage]) -> None:
    body, is_root = _body(state.history), member.snapshot.checkpoint is None
    # A checkpoint from before a fork belongs to each branch.
    related = [lineage for lineage in lineages if _begins_with(_body(lineage.state.history), body)]
    for lineage in related:
        lineage.members.append(member)
    if (
        related
        and is_root
        and len(body) == len(_body(related[0].state.history))
        and state.step >= related[0].state.step
    ):
        related[0].state = state
        related[0].members.insert(0, related[0].members.pop())
    elif related and is_root:
        newest = max(related, key=lambda lineage: lineage.members[0].written_ms)
        for lineage in related:
            if lineage is not newest:
                lineage.members.pop()
        newest.root_is_behind = True
        _adopt_ending(newest, state)
    elif related:
        # The same records, saved later: no row was logged between the two.
        if len(state.history) == len(related[0].state.history) and state.step > related[0].state.step:
            related[0].state = state
            related[0].members.insert(0, related[0].members.pop())
    else:
        # Checkpoints come by falling number, but one may be longer than its number says.
        shorter = [lineage for lineage in lineages if _begins_with(body, _body(lineage.state.history))]
        lineages[:] = [lineage for lineage in lineages if not any(lineage is other for other in shorter)]
        lineages.append(Lineage(state, [member, *(old for lineage in shorter for old in lineage.members)]))


def _order(snapshot: Snapshot) -> tuple[bool, int]:
    number = (snapshot.checkpoint or "").rpartition("-")[2]
    return snapshot.checkpoint is None, -int(number) if number.isdecimal() else 0


def lineages_in(folder: RunFolder, notes: list[str]) -> list[Lineage]:
    """The root state's history first, else the one written last."""
    lineages: list[Lineage] = []
    problems: list[TrainerSyncError] = []
    for snapshot in sorted(folder.snapshots, key=_order):
        try:
            written = snapshot.state.stat().mtime
            state = State.read(snapshot.state)
        except FileNotFoundError:  # the Trainer has just rotated this checkpoint out
            continue
        except (PermanentError, PermissionError) as error:
            problems.insert(len(problems) if snapshot.checkpoint else 0, explain(error, str(snapshot.state)))
            continue
        _place(state, Member(snapshot, len(state.history), (written or time.time()) * 1000), lineages)
    if not lineages:
        raise problems[0] if problems else PermanentError(f"{folder.place} has lost its state files. Push again.")
    lineages.sort(key=lambda lineage: (lineage.has_root, lineage.members[0].written_ms), reverse=True)
    used = lineages[0].members[0].snapshot.checkpoint or "the root state"
    notes += [f"{used} is used, and this state is left out: {problem}" for problem in problems[:3]]
    notes += [f"{counted(len(problems) - 3, 'more state')} left out as unreadable"] * (len(problems) > 3)
    return lineages
