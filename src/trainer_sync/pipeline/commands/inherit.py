"""What a fresh copy takes over from the old one, beyond what their source has."""

from dataclasses import replace

from ...contract import Held
from ...model.run import EARLIER_PARAM_TAG, FORK_TAGS
from ..plan.labels import is_derived, was_written
from .remove import Surplus, is_given
from .transfer import Transfer


def inherit(transfer: Transfer, old: Held, found: Surplus) -> None:
    """The kinds of assets that the old one has, its tags from `--tag`, its earlier params, and where it forked from."""
    run, manifest = transfer.run, old.manifest
    assert manifest
    kinds = {asset.kind for asset in found.ledger.assets.values() if not asset.is_own_file}
    if run.keys.step_key and (stepped := [it for it in found.ledger.assets.values() if it.step is not None]):
        found.entries += [asset.entry("--step-key moves only curves") for asset in stepped]
        kinds -= {asset.kind for asset in stepped}
    transfer.kinds |= kinds
    tags = {
        name: value
        for name, value in found.ledger.run.tags.items()
        if is_given(name, run.whole, manifest)
        and was_written(manifest, name, value)
        and not (is_derived(name, run.whole) or name in transfer.options.tags)
    }
    transfer.given_tags |= tags.keys()
    tags |= {
        name: value for name, value in found.ledger.run.tags.items() if name.startswith((EARLIER_PARAM_TAG, *FORK_TAGS))
    }
    if tags:
        whole, chosen = (each.but(tags=each.tags | tags) for each in (run.whole, run.chosen))
        transfer.run = replace(run, whole=whole, chosen=chosen)
