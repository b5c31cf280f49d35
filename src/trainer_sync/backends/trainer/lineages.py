"""Sorts a folder's states into the distinct histories that they are snapshots of.

Usually each checkpoint's history begins the next one's, and there is one lineage. A job that was resumed from an
earlier checkpoint, or a folder that was used again, gives several.
"""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...errors import PermanentError, TrainerSyncError, explain
from ...model import History, Note, counted
from ...toolkit.arguments import fixed_arguments
from ...toolkit.overlap import is_prefix
from .layout import RunFolder, Snapshot
from .sidefiles import first_readable
from .state import State

_MOST_NAMED = 3
"""How many older checkpoints with an unreadable state get a note each."""


@dataclass
class SavedState:
    """What is kept of a state file. Only the longest state of each lineage keeps its history in memory."""

    snapshot: Snapshot
    step: int
    records: int
    written_ms: float
    max_steps: int
    fields: dict[str, Any]
    has_texts: bool

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return fixed_arguments(first_readable("training_args.bin", [self.snapshot.files], []))

    def led_to(self, later: "SavedState") -> bool:
        """Whether a state whose history begins another's is of the same job. A reused folder keeps old checkpoints."""
        if self.max_steps and later.max_steps and self.max_steps != later.max_steps:
            # Copying a folder writes its checkpoints in any order, but within a moment.
            tolerance_ms = 1000 if self.snapshot.checkpoint else 0
            is_newer = self.written_ms > later.written_ms + tolerance_ms
            # An older checkpoint has nothing that the later state lacks, so it loses nothing if the job was cut short.
            if is_newer or (self.max_steps > later.max_steps and not self.snapshot.checkpoint):
                return False
        shared = self.arguments.keys() & later.arguments.keys()
        return all(repr(self.arguments[name]) == repr(later.arguments[name]) for name in shared)


@dataclass
class Lineage:
    """One history: its longest state, and the snapshots that are prefixes of it, the longest first."""

    state: State
    members: list[SavedState] = field(default_factory=list)
    root_is_behind: bool = False
    """Training has gone on since the state at the folder's top was saved."""

    @property
    def newest(self) -> SavedState:
        """The member that `state` was read from."""
        return self.members[0]

    @property
    def checkpoints(self) -> list[SavedState]:
        return [member for member in self.members if member.snapshot.checkpoint]

    @property
    def has_root(self) -> bool:
        return any(member.snapshot.checkpoint is None for member in self.members)


def _begins_with(long: History, short: History) -> bool:
    return is_prefix(short, long) and short.points == long.between(0, len(short)).points


def _adopt_ending(lineage: Lineage, root: State) -> None:
    """A finished run is training on from a checkpoint. Its old ending goes where it was logged."""
    history = lineage.state.history
    ending = root.history.take(root.history.is_ending)
    if len(ending) and not len(history.ending_rows):
        cut = len(root.history.body)
        parts = [history.between(0, cut), ending, history.between(cut, len(history))]
        lineage.state = replace(lineage.state, history=History.join(parts))


def _add_state(state: State, member: SavedState, lineages: list[Lineage]) -> None:
    """Put a state into each lineage that continues it, or else into a new one."""
    body = state.history.body
    continuations = [
        lineage
        for lineage in lineages
        if _begins_with(lineage.state.history.body, body) and member.led_to(lineage.newest)
    ]
    if not continuations:
        _start_lineage(state, member, lineages)
        return

    first = continuations[0]
    has_same_body = len(body) == len(first.state.history.body)
    if member.snapshot.checkpoint:
        # The same records, saved later: no row was logged between the two, or only the ending.
        is_newest = has_same_body and (len(state.history), state.step) > (len(first.state.history), first.state.step)
    elif has_same_body and state.step >= first.state.step:
        is_newest = True
    else:
        _add_outdated_root(state, member, continuations)
        return

    if is_newest:
        first.state = state
        first.members.insert(0, member)
    else:
        first.members.append(member)
    for branch in continuations[1:]:  # a state from before a fork belongs to each branch
        branch.members.append(member)


def _start_lineage(state: State, member: SavedState, lineages: list[Lineage]) -> None:
    """Checkpoints come by falling number, but one may be longer than its number says, and so absorb other lineages."""
    body = state.history.body
    members = [member]
    unrelated = []
    for lineage in lineages:
        if _begins_with(body, lineage.state.history.body) and lineage.newest.led_to(member):
            members += lineage.members
        else:
            unrelated.append(lineage)
    lineages[:] = [*unrelated, Lineage(state, members)]


def _add_outdated_root(root: State, member: SavedState, continuations: list[Lineage]) -> None:
    """Training has gone on past the root state, which joins only the branch that was written last."""
    latest = max(continuations, key=lambda lineage: lineage.newest.written_ms)
    latest.members.append(member)
    latest.root_is_behind = True
    _adopt_ending(latest, root)


def _reading_order(snapshot: Snapshot) -> tuple[bool, int]:
    """Checkpoints by falling number, and then the root state."""
    return snapshot.checkpoint is None, -(snapshot.number or 0)


def lineages_in(folder: RunFolder, notes: list[Note]) -> list[Lineage]:
    """The folder's histories. The root state's comes first, or else the one that was written last."""
    lineages: list[Lineage] = []
    problems: list[tuple[Snapshot, TrainerSyncError]] = []
    for snapshot in sorted(folder.snapshots, key=_reading_order):
        try:
            mtime = snapshot.state.stat().mtime
            state = State.read(snapshot.state)
        except FileNotFoundError:  # the Trainer has just rotated this checkpoint out
            continue
        except (PermanentError, PermissionError) as error:
            problem = explain(error, str(snapshot.state))
            if snapshot.checkpoint:
                problems.append((snapshot, problem))
            else:
                problems.insert(0, (snapshot, problem))
            continue
        member = SavedState(
            snapshot=snapshot,
            step=state.step,
            records=len(state.history),
            written_ms=(mtime or time.time()) * 1000,
            max_steps=state.max_steps,
            fields=state.fields,
            has_texts=bool(state.texts),
        )
        _add_state(state, member, lineages)
    if not lineages:
        raise problems[0][1] if problems else PermanentError(f"{folder.place} has lost its state files. Push again.")
    lineages.sort(key=lambda lineage: (lineage.has_root, lineage.newest.written_ms), reverse=True)
    notes += _unreadable_states(problems, lineages[0])
    return lineages


def _unreadable_states(problems: list[tuple[Snapshot, TrainerSyncError]], lineage: Lineage) -> list[Note]:
    """A state that may go further than the one that is used costs points. An older checkpoint's does not."""
    used = lineage.newest.snapshot.checkpoint or "the root state"
    notes: list[Note] = []
    older = 0
    for snapshot, problem in problems:
        text = f"{used} is used, and this state is left out: {problem}"
        if not 0 < (snapshot.number or 0) <= lineage.state.step:
            notes += Note.loss("file_unreadable", text, of="points")
            continue
        older += 1
        if older <= _MOST_NAMED:
            notes += Note.warning("file_unreadable", text)
    unnamed = older - _MOST_NAMED
    return notes + Note.warning("file_unreadable", f"{counted(unnamed, 'more state')} left out as unreadable", unnamed)
