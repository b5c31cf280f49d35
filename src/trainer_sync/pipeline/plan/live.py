"""`--live complete`: which points to add to a run that the tracker's own logger wrote. No I/O."""

from dataclasses import replace
from typing import NamedTuple

from ...contract import Limits
from ...model import Bools, History, Note
from ..assemble import SourceRun
from ..assemble.keys import select
from ..match.live import Live, clashing, seconds_until_quiet, without_holes
from ..notes import remark, warning
from .times import after_live


class Additions(NamedTuple):
    new: History
    left_out: int
    """How many points the live run will still lack."""
    notes: list[Note]
    is_busy: bool = False
    """Its logger may still be writing, so nothing is added."""


def absent_points(source: SourceRun, absent: dict[str, Bools]) -> History:
    """The live run has names of its own, so only --include and --exclude apply."""
    run = source.whole.but(history=source.whole.history.pick(absent))
    return select(run, source.keys.model_copy(update={"rename": ()}))[0].history


def plan_completion(source: SourceRun, live: Live, limits: Limits, now_ms: float) -> Additions:
    history, name = source.whole.history, live.held.name
    everything = absent_points(source, live.overlap.absent)
    if everything.points and (seconds := seconds_until_quiet(live.run, now_ms)):
        return Additions(History(), everything.points, warning("live_busy", name=name, seconds=seconds), is_busy=True)
    clashes = clashing(history, limits) & everything.series.keys()
    absent = {metric: chosen for metric, chosen in live.overlap.absent.items() if metric not in clashes}
    new = lacking = absent_points(source, absent)
    if not limits.shows_repeated_steps:  # its viewer drops all that follows a point put into a hole
        new = absent_points(source, without_holes(absent, history, live.run.history))
    notes = remark("live_completed", name=name) + warning("live_holes", lacking.points - new.points)
    notes += warning("live_clash", names=sorted(clashes))
    new = replace(new, times_ms=after_live(new.times_ms, live.run.history))
    return Additions(new, everything.points - new.points, notes)
