"""What a fresh copy takes over from the old one, beyond what their source has."""

from ...contract import Held
from ...model.run import EARLIER_PARAM_TAG, FORK_TAGS
from ..plan.labels import is_derived, was_written
from .remove import RemovalCheck, is_given
from .transfer import Transfer


def inherit(transfer: Transfer, old: Held, old_contents: RemovalCheck) -> None:
    """Gives a fresh copy the old one's kinds of assets, its tags from `--tag`, its earlier params and its fork tags."""
    run = transfer.run
    manifest = old.manifest
    assert manifest
    kinds = {asset.kind for asset in old_contents.ledger.assets.values() if not asset.is_own_file}
    if run.keys.step_key and (
        stepped := [asset for asset in old_contents.ledger.assets.values() if asset.step is not None]
    ):
        old_contents.entries += [asset.entry("--step-key moves only curves") for asset in stepped]
        kinds -= {asset.kind for asset in stepped}
    transfer.kinds |= kinds
    tags = {
        name: value
        for name, value in old_contents.ledger.run.tags.items()
        if is_given(name, run.whole, manifest)
        and was_written(manifest, name, value)
        and not (is_derived(name, run.whole) or name in transfer.options.tags)
    }
    transfer.given_tags |= tags.keys()
    tags |= {
        name: value
        for name, value in old_contents.ledger.run.tags.items()
        if name.startswith((EARLIER_PARAM_TAG, *FORK_TAGS))
    }
    if tags:
        transfer.add_tags(tags)
