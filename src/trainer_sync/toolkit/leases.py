"""A lock for a store that has none, made of entries that every writer can add and list."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol

from ..errors import PermanentError, TemporaryError
from .waiting import GRACE_SECONDS, poll, waiting

SECONDS = 60.0


class Leases(Protocol):
    """The entries of one run. A write must show in the next `read`, from any machine."""

    def read(self) -> Mapping[str, float]:
        """Each holder's expiry, in seconds since 1970."""

    def write(self, holder: str, expiry: float) -> None:
        """Add or renew an entry. Renewals, and the last `remove`, come from another thread."""

    def remove(self, holder: str) -> None: ...


def _random_pauses() -> Iterator[float]:
    """So that two writers who have both stepped back do not meet again."""
    while True:
        yield random.uniform(0.5, 1.5) * SECONDS / 60


def _take(leases: Leases, holder: str, timeout: float | None) -> float:
    expiry = 0.0

    def try_to_take() -> bool:
        nonlocal expiry
        # Of two writers that each add an entry and then look, at least one sees both, and steps back.
        expiry = time.time() + SECONDS
        leases.write(holder, expiry)
        others = {name: until for name, until in leases.read().items() if name != holder}
        for name in [name for name, until in others.items() if until < time.time()]:
            leases.remove(name)
            del others[name]
        if others:
            leases.remove(holder)
        return not others

    if not poll(try_to_take, timeout, _random_pauses()):
        raise PermanentError(
            f"A push on another machine still has this run after {timeout:g} s. Let it finish, or end it: "
            f"its lease then runs out within {SECONDS:g} s."
        )
    return expiry


@contextmanager
def lease(leases: Leases, holder: str, timeout: float | None = None) -> Iterator[Callable[[], None]]:
    """Wait until nobody else has the run, and keep it. What it yields raises once the lease has run out."""
    with waiting("the lease on a run, which a push on another machine may hold"):
        expiry = _take(leases, holder, timeout)
    done = threading.Event()

    def keep() -> None:
        nonlocal expiry
        while not done.wait(SECONDS / 4) and (now := time.time()) < expiry:
            with suppress(Exception):  # the next renewal may work, and `check` knows if none has
                leases.write(holder, now + SECONDS)
                expiry = now + SECONDS
        done.wait()
        with suppress(Exception):  # it expires by itself
            leases.remove(holder)

    def check() -> None:
        if time.time() > expiry - SECONDS / 4:  # the margin is for other machines' clocks
            raise TemporaryError("The lease on the run has run out. Run the same command again.")

    keeper = threading.Thread(target=keep, name="trainer-sync-lease", daemon=True)
    keeper.start()
    patience = None
    try:
        yield check
    except KeyboardInterrupt:
        patience = GRACE_SECONDS  # the store's silence may be why the user has given up
        raise
    finally:
        done.set()
        keeper.join(patience)
