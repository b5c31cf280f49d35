"""A copy may have an earlier attempt's file under its plain name, which the source now gives to a later attempt's."""

from contextlib import suppress

from ...model import Asset
from ..discover import Task
from ..ledger import Ledger
from ..match.forms import goes_on
from ..read.joined import set_apart
from ..read.scratch import Scratch, two_scratch_folders


def _forget_displaced(copy: Ledger, source: Ledger, task: Task) -> None:
    """Takes out of the copy's ledger what the source has, by content, under an earlier attempt's name.

    A copy may have that attempt's file under its plain name, which the source now gives to a later attempt's.
    """
    if not task.earlier:
        return
    with two_scratch_folders() as scratch:
        for identity, asset in list(copy.assets.items()):
            for number in range(1, len(task.earlier) + 1):
                other = source.assets.get(set_apart(asset, number).identity)
                with suppress(Exception):  # it then counts as something that the source lacks
                    if other and _is_in_source(asset, copy, other, source, scratch):
                        del copy.assets[identity]
                        break


def _is_in_source(asset: Asset, copy: Ledger, other: Asset, source: Ledger, scratch: tuple[Scratch, Scratch]) -> bool:
    ours = copy.fetch(asset, scratch[0].empty())
    if not (ours.is_as_written and asset.details.items() <= other.details.items()):
        return False
    theirs = source.fetch(other, scratch[1].empty())
    # Not even --force may delete a file that is the source's too, so that one has to stay in the ledger.
    is_shared = ours.file and theirs.file and ours.file.resolve() == theirs.file.resolve()
    return not is_shared and goes_on(asset, ours, theirs)
