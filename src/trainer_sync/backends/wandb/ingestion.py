"""Waits for the service to show what it has accepted, which can take minutes."""

from collections.abc import Callable, Iterator

import numpy as np

from ...errors import PermanentError
from ...model import History
from ...model.manifest import LAST_DIGIT
from ...toolkit import poll, sleep, waiting
from ...toolkit.overlap import agree
from .runs import Rows, dotted
from .service import Service

PATIENCE_SECONDS = 600.0
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
_delays: dict[tuple[str, str], float] = {}
"""How long each server last took, for each kind of thing. Asking sooner would only use up the rate limit."""


class NotShown(PermanentError):
    """Not temporary, because the answer to that would be to send again."""


def is_echo(sent: History, rows: Rows, axis: str) -> bool:
    held = dotted(rows.history)
    if not (
        np.array_equal(held.times_ms, sent.times_ms) and np.array_equal(held.curve(axis)[1], sent.steps.astype(float))
    ):
        return False
    return all(
        name in held.series
        and np.array_equal(held.series[name].rows, at)
        and agree(name, sent.steps[at], held.series[name].values, values, [LAST_DIGIT]).all()
        for name, (at, values) in sent.series.items()
    )


def wait_until_shown(service: Service, noun: str, total: int, count: Callable[[], int]) -> None:
    """`count` asks how many of the `total` are shown. Patience starts anew whenever that rises."""
    patience = service.timeout or PATIENCE_SECONDS
    first = waited = min(_delays.get((service.server, noun), _FIRST_PAUSE), patience)
    shown = 0

    def is_all_shown() -> bool:
        nonlocal shown
        shown = max(shown, count())
        return shown >= total

    def pauses() -> Iterator[float]:
        nonlocal waited
        while True:
            pause = min(2 * waited, _LONGEST_PAUSE)
            waited += pause
            yield pause

    with waiting(lambda: f"{service.server} to show the {noun} that it has accepted, {shown:,} of {total:,} by now"):
        sleep(first)
        if not poll(is_all_shown, patience, pauses(), progress=lambda: shown):
            raise NotShown(
                f"{service.server} accepted {total:,} {noun} but shows {shown:,}, and no more in "
                f"{patience:g} s. Run the same command again later, or with a longer --timeout."
            )
    if waited == first:  # it may have been ready sooner
        waited *= 0.9
    _delays[service.server, noun] = min(max(waited, _FIRST_PAUSE), _LONGEST_PAUSE)
