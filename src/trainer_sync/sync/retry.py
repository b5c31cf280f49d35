"""Bounded back-off for temporary faults."""

import time
from collections.abc import Callable
from typing import TypeVar

from ..errors import TemporaryError, explain

T = TypeVar("T")

FIRST_WAIT = 0.25
_TRIES = 6
# Long enough for a restart behind a proxy, and short enough that a dead server is reported in about 15 seconds.
_SECONDS = 9


def persist(call: Callable[[], T], where: str, *, once: bool = False, progress: Callable[[], int] = int) -> T:
    """Call until it works. The budget starts anew whenever `progress` has risen, so a long write can finish."""

    def attempt() -> T:
        try:
            return call()
        except Exception as error:
            raise explain(error, where)  # noqa: B904

    began = time.monotonic()
    try:
        return attempt()
    except TemporaryError:
        if once:
            raise

    import tenacity

    spent = min(time.monotonic() - began, _SECONDS - 1)
    while True:
        before = progress()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TemporaryError),
            wait=tenacity.wait_exponential(FIRST_WAIT) + tenacity.wait_random(0, FIRST_WAIT),
            stop=tenacity.stop_after_attempt(_TRIES - 1) | tenacity.stop_before_delay(_SECONDS - spent),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except TemporaryError:
            if progress() <= before:
                raise
            spent = 0
