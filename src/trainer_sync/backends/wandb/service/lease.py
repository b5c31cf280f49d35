"""Keeps two machines from writing one run.

W&B has no lock and no conditional write, and each query counts against a rate limit. So the lease is part of the run's
description, and travels with the manifest, which is written anyway. A writer reads that the run is free, writes its
lease at once, and then has the run if one of these holds:

- the service says that this call made the run;
- this machine was the run's last writer. It checks its lease a moment later, and writes it again if it is gone;
- the lease is still there, and the run as long, after a pause in which any rival's write must have arrived.
"""

import time
from collections.abc import Callable
from typing import Any

from ....errors import OutdatedError
from ....toolkit import backoff, leases, poll, sleep, waiting
from .. import layout
from .client import Header

FRESH_SECONDS = 1.0
"""How old a reading may be for a lease to be written on the strength of it."""
PAUSE_SECONDS = 3.0
_LOST_SECONDS = 3600


def now_ms() -> int:
    return round(time.time() * 1000)


def new_lease(holder: str, first_step: int, next_step: int) -> dict[str, Any]:
    """The rows from `first_step` to below `next_step` are those that the service has accepted in this write."""
    return {"holder": holder, "until_ms": now_ms() + round(leases.SECONDS * 1000), "steps": [first_step, next_step]}


def lease_in(header: Header) -> dict[str, Any]:
    """The lease of the run's unfinished write. Empty if there is none."""
    stored = layout.description_in(header.config)
    if not stored or not stored["manifest"].get("writing"):
        return {}
    return stored.get("lease") or {}


def is_held_by_other(lease: dict[str, Any], holder: str) -> bool:
    return bool(lease) and lease["holder"] != holder and lease["until_ms"] > now_ms()


def awaited_steps(lease: dict[str, Any]) -> range:
    """The rows that an unfinished write had accepted. After an hour, any that do not show are taken to be lost."""
    return range(*lease["steps"]) if lease and now_ms() < lease["until_ms"] + _LOST_SECONDS * 1000 else range(0)


def wait_for_rival(name: str, seconds: float | None, is_over: Callable[[], bool]) -> bool:
    """Wait until `is_over`. Returns False if `seconds` pass first."""
    pauses = backoff(PAUSE_SECONDS / 6, 2 * PAUSE_SECONDS, factor=1.5)
    with waiting(f"a push on another machine, which is writing {name}"):
        sleep(next(pauses))  # the caller has just looked, and each query counts against the rate limit
        return poll(is_over, seconds, pauses)


def contended(name: object) -> OutdatedError:
    return OutdatedError(f"A push on another machine is writing {name}. Run the same command again when it is done.")
