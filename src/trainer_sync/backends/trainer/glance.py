"""What the two ends of a state file show, without parsing what lies between them."""

from ...contract import Glance
from ...errors import PermanentError
from ...patterns import lazy_pattern
from ...storage import Place
from .layout import RunFolder

_BYTES = 2**13
_FIRST_ROW = lazy_pattern(rb'"log_history":\s*\[\s*(\{[^}]*)')
_STEP = lazy_pattern(rb'"global_step":\s*(\d{1,18})')
_MAX_STEPS = lazy_pattern(rb'"max_steps":\s*(\d{1,18})')
_LOSS = lazy_pattern(rb'"loss":\s*(-?\d+\.?\d*(?:e[-+]?\d+)?)\s*[,}]')
_CLOSING = lazy_pattern(rb'"train_loss":')


def _last_state(folder: RunFolder) -> Place:
    """The state of the checkpoint with the highest number."""
    return max(folder.snapshots, key=lambda snapshot: -1 if snapshot.number is None else snapshot.number).state


def glance_at(folder: RunFolder) -> Glance | None:
    """By the last checkpoint if there is one, since a root state may be of an ending that training has passed."""
    state = _last_state(folder)
    try:
        head = state.read_range(0, _BYTES)
        stat = state.stat()
        tail = state.read_range(max(stat.size - _BYTES, 0), _BYTES) if len(head) == _BYTES else head
    except (OSError, PermanentError):  # reading it whole will name the cause
        return None
    if not (first_row := _FIRST_ROW.search(head)):
        return None
    step = _STEP.search(head + tail)
    max_steps = _MAX_STEPS.search(head + tail)
    has_reached_max_steps = bool(step and max_steps and 0 < int(max_steps[1]) <= int(step[1]))
    has_ended = has_reached_max_steps or bool(_CLOSING.search(tail))
    return Glance(
        b"".join(first_row[1].split()).hex(), has_ended, (stat, [snapshot.checkpoint for snapshot in folder.snapshots])
    )


def saved_at(folder: RunFolder) -> float:
    """When the last checkpoint was written, in seconds."""
    try:
        return _last_state(folder).stat().mtime or 0
    except (OSError, PermanentError):
        return 0


def unfinished_since(folder: RunFolder) -> float | None:
    """`saved_at`, unless the job has ended."""
    glance = glance_at(folder)
    return None if glance and glance.has_ended else saved_at(folder)


def first_loss(folder: RunFolder) -> float | None:
    try:
        match = _LOSS.search(_last_state(folder).read_range(0, _BYTES))
    except (OSError, PermanentError):
        return None
    return float(match[1]) if match else None
