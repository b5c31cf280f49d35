"""A tracker's file store often needs other credentials, or another network. The curves do not wait for it."""

from collections.abc import Callable
from dataclasses import replace

from ...errors import TemporaryError, explain
from ...model import INDEX, Note
from .transfer import Transfer, contents_of

_OF_WHAT_WAS_SENT = ("files", "assets")


def with_curves_first(command: Callable[[Transfer], None], transfer: Transfer) -> None:
    """If a plain push fails and the run has files or assets, push the numbers alone.

    A store that is out of reach is then a warning, since no option has asked for its content. Any other failure stays.
    """
    run, result, notes = transfer.run, transfer.result, list(transfer.result.notes)
    try:
        command(transfer)
    except Exception as error:
        if transfer.options.names_kinds or not _may_be_the_files(transfer):
            raise
        failure = explain(error, result.destination)
    else:
        return

    if transfer.writes and _has_files(transfer):
        raise failure
    result.notes = notes
    fresh = Transfer.of(run, transfer.destination, transfer.context, result)
    command(replace(fresh, kinds=frozenset(), writes=transfer.writes))  # the first write gives the outcome
    result.assets = {}
    result.notes = [note for note in result.notes if note.kind not in _OF_WHAT_WAS_SENT]
    if isinstance(failure, TemporaryError):
        transfer.destination.down.set()  # or each further run would wait as long for the same store
        if transfer.options.watch:  # the next poll tries again
            raise failure
    text = f"only the numbers have arrived, and the next push tries the files and media again: {failure}"
    result.notes += Note.warning("files_unreachable", text)


def _may_be_the_files(transfer: Transfer) -> bool:
    if transfer.writes:
        return any(work.sizes for work in transfer.writes)
    try:
        return bool(contents_of(transfer, transfer.kinds).assets)
    except Exception:
        return True


def _has_files(transfer: Transfer) -> bool:
    """Whether the destination's store has taken any of the run's files."""
    try:
        return bool(transfer.result.run_id) and INDEX in transfer.exporter.files(str(transfer.result.run_id))
    except Exception:
        return False
