"""Runs that were read from event files, and what a log beside those adds to them.

Until its first checkpoint, a Trainer's job is known only by its event files. Other frameworks write their settings,
and some of their curves, only into a log and its YAML.
"""

from dataclasses import replace

import numpy as np

from ...model import History, Run


def is_trainers_events(run: Run) -> bool:
    """Whether the run was read from the event files of the Trainer's own callback."""
    return (run.id or "").startswith("tensorboard:") and "output_dir" in run.arguments and not run.manifest


def is_filled_by_logs(run: Run) -> bool:
    """A Trainer's events give way to its state, which would not go on with a log's other curves."""
    return (run.id or "").startswith("tensorboard:") and not (run.manifest or is_trainers_events(run))


def _with_records(history: History, more: History) -> History:
    """Each of `more` follows the run's own records of its step, and has their time."""
    reached = np.maximum.accumulate(history.steps)
    before = np.maximum(reached.searchsorted(more.steps, "right") - 1, 0)
    whole = History.join([history, replace(more, times_ms=history.times_ms[before])])
    whole = whole.reordered(np.argsort(np.append(reached, more.steps), kind="stable"))
    return replace(whole, epoch_key=history.epoch_key)


def filled(run: Run, log: Run) -> Run:
    """The run with the params and the whole curves that only its log has. No curve is made of two sources."""
    from .same_job import twins_in, under_names_of

    own_params = run.flat_params | run.params
    params = run.params | {name: value for name, value in log.params.items() if name not in own_params}
    theirs = under_names_of(run, log.history)
    if log.saved_step is not None:  # later points are from a line that may be cut
        theirs = theirs.take(theirs.steps <= log.saved_step)
    twins = twins_in(run, log)
    own_curves = {*run.history.series, *(twins.names if twins else ())}
    more = theirs.pick({name: None for name in theirs.series if name not in own_curves})
    if not (len(more) and len(run.history)) or (twins and not twins.has_same_steps):
        return run.replace(params=params)
    rounded = tuple(
        span._replace(metric=name) for span in log.rounded for name in more.series if span.metric in (None, name)
    )
    return run.replace(params=params, history=_with_records(run.history, more), rounded=run.rounded + rounded)
