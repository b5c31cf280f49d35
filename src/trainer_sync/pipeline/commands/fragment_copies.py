"""With `--join`: names the copies that a push without it has made of a job's later fragments."""

from ...model import Note, counted, listed, quoted
from ..assemble.fragments import FRAGMENTS_TAG
from .transfer import Transfer


def mention_fragment_copies(transfer: Transfer) -> None:
    """Under `--join`, names the copies that a push without it made of later fragments. Only `remove` takes them."""
    task = transfer.run.task
    if not (transfer.options.join and task.earlier and FRAGMENTS_TAG in transfer.run.whole.tags):
        return
    copies = {
        held.id: held.name
        for origin in task.parts
        for held in transfer.catalog.with_origin(origin)
        if held.id != transfer.result.run_id
    }
    if not copies:
        return
    later = [*(earlier.task.item for earlier in task.earlier[1:]), task.item]
    ids = [f"--run {quoted(item.id)}" for item in later if item.id]
    how = " ".join(ids) if len(ids) == len(later) else "those fragments as its sources"
    text = (
        f"{counted(len(copies), 'copy', 'copies')} of its later fragments left over from a push without --join: "
        f"{listed(name if name == id else f'{name} ({id})' for id, name in copies.items())}. "
        f"`trainer-sync remove` takes them, without --join and with {how}"
    )
    transfer.result.notes += Note.warning("fragment_copies", text, len(copies))
