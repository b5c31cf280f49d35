"""Stage 6: works out one write as plain data: what to send, under which names and times, and its manifest. No I/O.

`write` makes the `Plan`, from the parts that `points`, `times`, `names`, `params`, `labels` and `manifest` work out.
`fitting` cuts values to the destination's limits, and `retraction` plans taking points back. `links` gives the ids
that a run names their values in the destination.

The other writes are in `relabelling` (a copy's name or status alone), `live` (`--live complete`) and `entities`.
"""

from .write import Completion, Plan, Removal, Target, plan, plan_increment

__all__ = ["Completion", "Plan", "Removal", "Target", "plan", "plan_increment"]
