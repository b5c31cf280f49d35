"""The params and final scores of a run, from its hparams records, the Trainer's texts and Lightning's file."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...errors import PermanentError
from ...model import History, Note, Text, counted
from ...storage import Place
from ...toolkit.readers import unreadable

if TYPE_CHECKING:
    from .reader import EventLog


@dataclass
class Params:
    values: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    """The Trainer's, which are among the values too."""
    other_values: list[Text] = field(default_factory=list)
    """A param has one value. Any other that was logged for it, as by a resume, travels as text."""


def _further_params(file: Place, logged: dict[str, Any], notes: list[Note]) -> dict[str, Any]:
    """Those of `hparams.yaml` that the event files lack. There, Lightning joins nested names with a slash."""
    from ...toolkit.yamlfile import read_settings

    try:
        settings = read_settings(file)
    except (PermanentError, OSError) as error:
        notes += unreadable(file, error, of="params")
        return {}
    known = {*logged, *(name.partition("/")[0] for name in logged)}
    return {name: value for name, value in settings.items() if name not in known}


def read_params(
    logs: list["EventLog"], sessions: list["EventLog"], settings: Place | None, notes: list[Note]
) -> Params:
    """`sessions` are the logs of `add_hparams`. Among the run's own logs, the earliest counts."""
    found = Params()
    for log in sessions:
        found.values |= log.hparams
    for log in sorted(logs, key=lambda log: -(log.start_ms or 0)):
        found.arguments |= log.json_text("args")
        found.values |= log.hparams | log.json_text("model_config")
    if settings:
        found.values |= _further_params(settings, found.values, notes)
    found.values |= found.arguments

    # Compared as text, since NaN equals nothing.
    known = {(name, repr(value)) for name, value in found.values.items()}
    for log in (*logs, *sessions):
        for logged in log.all_params():
            for name, value in logged.items():
                if (name, repr(value)) not in known:
                    known.add((name, repr(value)))
                    found.other_values.append(Text(0, f"other_params/{name}", value))
    return found


def read_scores(sessions: list["EventLog"], history: History, notes: list[Note]) -> dict[str, float]:
    """The metrics of `add_hparams`. A score has one value, so the last counts."""
    logged: dict[str, list[float]] = {}
    for log in sessions:
        for name, series in log.history.series.items():
            logged.setdefault(f"final/{name}" if name in history.series else name, []).extend(series.values.tolist())
    for name, values in logged.items():
        earlier = sum(repr(value) != repr(values[-1]) for value in values)
        text = f"{counted(earlier, 'earlier value')} of {name} from add_hparams left out: a final score has one value"
        notes += Note.loss("scores_replaced", text, earlier, of="scores")
    return {name: values[-1] for name, values in logged.items()}
