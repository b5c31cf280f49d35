"""Sorts a folder's states into the distinct histories that they are snapshots of."""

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


@dataclass
class SavedState:
    snapshot: Snapshot
    step: int
    records: int
    written_ms: float
    length: int
    fields: dict[str, Any]
    has_texts: bool

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return fixed_arguments(first_readable("training_args.bin", [self.snapshot.files], []))

    def led_to(self, later: "SavedState") -> bool:
        """Whether a state whose history begins another's is of the same job. A reused folder keeps old checkpoints."""
        if self.length and later.length and self.length != later.length:
            # Copying a folder writes its checkpoints in any order, but within a moment.
            newer = self.written_ms > later.written_ms + 1000 * bool(self.snapshot.checkpoint)
            # An older checkpoint has nothing that the later state lacks, so it loses nothing if the job was cut short.
            if newer or (self.length > later.length and not self.snapshot.checkpoint):
                return False
        shared = self.arguments.keys() & later.arguments.keys()
        return all(repr(self.arguments[name]) == repr(later.arguments[name]) for name in shared)


@dataclass
class Lineage:
    """One history: its longest state, and the snapshots that are prefixes of it, the longest first."""

    state: State
    members: list[SavedState] = field(default_factory=list)
    root_is_behind: bool = False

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


def _place(state: State, member: SavedState, lineages: list[Lineage]) -> None:
    body = state.history.body
    is_root = member.snapshot.checkpoint is None
    # A checkpoint from before a fork belongs to each branch.
    related = [
        lineage
        for lineage in lineages
        if _begins_with(lineage.state.history.body, body) and member.led_to(lineage.members[0])
    ]
    for lineage in related:
        lineage.members.append(member)
    if related and is_root and len(body) == len(related[0].state.history.body) and state.step >= related[0].state.step:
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
        # The same records, saved later: no row was logged between the two, or only the ending.
        held = related[0].state
        if len(body) == len(held.history.body) and (len(state.history), state.step) > (len(held.history), held.step):
            related[0].state = state
            related[0].members.insert(0, related[0].members.pop())
    else:
        # Checkpoints come by falling number, but one may be longer than its number says.
        shorter = [
            lineage
            for lineage in lineages
            if _begins_with(body, lineage.state.history.body) and lineage.members[0].led_to(member)
        ]
        lineages[:] = [lineage for lineage in lineages if not any(lineage is other for other in shorter)]
        lineages.append(Lineage(state, [member, *(old for lineage in shorter for old in lineage.members)]))


def _order(snapshot: Snapshot) -> tuple[bool, int]:
    number = (snapshot.checkpoint or "").rpartition("-")[2]
    return snapshot.checkpoint is None, -int(number) if number.isdecimal() else 0


def lineages_in(folder: RunFolder, notes: list[Note]) -> list[Lineage]:
    """The root state's history first, else the one written last."""
    lineages: list[Lineage] = []
    problems: list[tuple[Snapshot, TrainerSyncError]] = []
    for snapshot in sorted(folder.snapshots, key=_order):
        try:
            written = snapshot.state.stat().mtime
            state = State.read(snapshot.state)
        except FileNotFoundError:  # the Trainer has just rotated this checkpoint out
            continue
        except (PermanentError, PermissionError) as error:
            problems.insert(
                len(problems) if snapshot.checkpoint else 0, (snapshot, explain(error, str(snapshot.state)))
            )
            continue
        written_ms = (written or time.time()) * 1000
        member = SavedState(
            snapshot, state.step, len(state.history), written_ms, state.length, state.fields, bool(state.texts)
        )
        _place(state, member, lineages)
    if not lineages:
        raise problems[0][1] if problems else PermanentError(f"{folder.place} has lost its state files. Push again.")
    lineages.sort(key=lambda lineage: (lineage.has_root, lineage.members[0].written_ms), reverse=True)
    notes += _left_out(problems, lineages[0])
    return lineages


def _left_out(problems: list[tuple[Snapshot, TrainerSyncError]], lineage: Lineage) -> list[Note]:
    """A state that may go further than the one that is used costs points. An older checkpoint's does not."""
    used = lineage.members[0].snapshot.checkpoint or "the root state"
    notes: list[Note] = []
    older = 0
    for snapshot, problem in problems:
        text = f"{used} is used, and this state is left out: {problem}"
        if not 0 < -_order(snapshot)[1] <= lineage.state.step:
            notes += Note.loss("file_unreadable", text, of="points")
        elif (older := older + 1) <= 3:
            notes += Note.warning("file_unreadable", text)
    return notes + Note.warning(
        "file_unreadable", f"{counted(older - 3, 'more state')} left out as unreadable", older - 3
    )
