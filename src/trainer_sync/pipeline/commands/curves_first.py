"""A tracker's file store often needs other credentials, or another network. The curves do not wait for it."""

import time
from collections.abc import Callable
from dataclasses import replace

from ...errors import TemporaryError, TrainerSyncError, explain
from ...model import INDEX, Note
from .contents import may_have_contents
from .transfer import Transfer

Command = Callable[[Transfer], None]
_OF_WHAT_WAS_SENT = ("files", "assets")
_SLOW_SECONDS = 5


class CurvesFirst:
    """Where a plain push fails and the run may have files or assets, it pushes the numbers alone.

    A store that is out of reach is then a warning, since no option has asked for its content. Any other failure stays.
    """

    def __init__(self) -> None:
        self._given_up: dict[tuple[str, str | None, str], TrainerSyncError] = {}
        """By source, project and destination. A cloud's client may retry for minutes, and would for each run."""

    def carry_out(self, command: Command, transfer: Transfer) -> None:
        run = transfer.run
        result = transfer.result
        if transfer.options.names_kinds or not may_have_contents(run, transfer.kinds):
            command(transfer)
            return
        route = (run.task.address, run.whole.project, result.destination)
        notes = list(result.notes)
        if failure := self._given_up.get(route):
            _numbers_alone(command, transfer, notes, failure)
            return

        began = time.monotonic()
        try:
            command(transfer)
            return
        except Exception as error:
            if transfer.writes and (not any(work.sizes for work in transfer.writes) or _has_files(transfer)):
                raise
            failure = explain(error, result.destination)
        is_slow = isinstance(failure, TemporaryError) or time.monotonic() > began + _SLOW_SECONDS
        _numbers_alone(command, transfer, notes, failure)
        if is_slow:
            self._given_up[route] = failure


def _numbers_alone(command: Command, transfer: Transfer, notes: list[Note], failure: TrainerSyncError) -> None:
    """`notes` are the run's from before the attempt that failed."""
    result = transfer.result
    result.notes = notes
    fresh = Transfer.of(transfer.run, transfer.destination, transfer.context, result)
    command(replace(fresh, kinds=frozenset(), writes=transfer.writes))  # the first write gives the outcome
    result.assets = {}
    result.notes = [note for note in result.notes if note.kind not in _OF_WHAT_WAS_SENT]
    if isinstance(failure, TemporaryError) and transfer.options.watch:  # the next poll then tries again
        raise failure
    text = f"only the numbers have arrived; push again for the files and media, with --all to try each run: {failure}"
    result.notes += Note.warning("files_unreachable", text)


def _has_files(transfer: Transfer) -> bool:
    """Whether the destination's store has taken any of the run's files."""
    try:
        return bool(transfer.result.run_id) and INDEX in transfer.exporter.files(str(transfer.result.run_id))
    except Exception:
        return False
