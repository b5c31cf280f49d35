"""The arguments that the commands share. Those that the Python API has too come from `Options`."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast, get_args, get_origin

from typer import Argument, Context, Option

from ..errors import UsageError
from ..options import Options, Verb

if TYPE_CHECKING:
    from ..settings import Request


class Axis(StrEnum):
    step = "step"
    epoch = "epoch"


Repeated = list[str] | None
_DEFAULTS = {"jobs": None}  # only a program of our own may start a pool unasked
_ALL_DEFAULTS = vars(Options()) | _DEFAULTS

Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE...",
        help="A trainer_state.json, a log, a run's folder, a folder of runs, a URL, or a tracker such as "
        "mlflow:URI or wandb:ENTITY/PROJECT.",
    ),
]
To = Annotated[
    Repeated,
    Option(
        "--to",
        metavar="DEST",
        help="The destination: tensorboard[:DIR], mlflow[:URI], wandb[:[ENTITY/]PROJECT], wandb-offline[:DIR], "
        "parquet:DIR, trackio[:PROJECT], a plugin, or a name from trainer-sync.toml. Repeatable. "
        "Default: `to` in that file.",
    ),
]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before removing, or before copying over 10 GB.")]
Sort = Annotated[
    str | None,
    Option(
        metavar="METRIC[:min|:max]",
        help="Sort by this metric, the best run first. Add :min or :max if its name does not say which is better.",
    ),
]
Top = Annotated[int | None, Option(metavar="N", min=1, help="Only the N best runs.")]
Over = Annotated[
    Repeated,
    Option(
        metavar="PARAM",
        help="Group runs that differ only in this param, such as seed, and show their mean and deviation.",
    ),
]
Columns = Annotated[
    Repeated,
    Option(metavar="NAMES", help="The table's columns, such as learning_rate,eval/f1:best,loss:last."),
]
Out = Annotated[
    Repeated,
    Option(
        metavar="FILE",
        help="Write the table (.csv, .md, .tex), the curves (.png, .svg, .pdf) or both (.html). Repeatable.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only the outcomes, warnings and errors.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="List every run, with every note.")]
NoSettings = Annotated[bool, Option("--no-settings", help="Ignore settings files and TRAINER_SYNC_* variables.")]
Debug = Annotated[bool, Option("--debug", help="Print the traceback of each error.")]


@cache  # most options belong to several commands
def _parameter(name: str, spelling: str, help: str) -> inspect.Parameter:
    """A field of `Options` as a parameter that Typer understands."""
    flags = [word for word in spelling.split() if word.startswith("--")]
    metavar = next((word for word in spelling.split() if word not in flags), None)
    kind: Any = Options.__annotations__[name]
    default = _ALL_DEFAULTS[name]
    if get_origin(kind) in (Collection, Mapping):
        kind = Repeated
        default = None
    elif get_origin(kind) is Literal:
        kind = cast(Any, StrEnum)(name, get_args(kind))
    elif datetime in get_args(kind):
        kind = str | None
    annotation = Annotated[kind, Option(*flags, metavar=metavar, help=help)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_options(verb: Verb) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the verb's options, before its keyword-only arguments. `**given` gets those that are typed."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        declared = Options.of(verb)
        parameters = [
            _parameter(name, option.spelling, option.help) for name, option in declared.items() if option.spelling
        ]
        for parameter in inspect.signature(command).parameters.values():
            if parameter.kind != parameter.VAR_KEYWORD:
                parameters.append(parameter)
        parameters.append(inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=Context))
        parameters.sort(key=lambda parameter: parameter.kind)

        def run(context: Context, **values: Any) -> None:
            # A flag that repeats its default still has to win over the settings, so the value cannot decide.
            for name in declared.keys() & values.keys():
                if getattr(context.get_parameter_source(name), "name", "") == "DEFAULT":
                    del values[name]
            command(**values)

        run.__name__ = command.__name__
        run.__doc__ = command.__doc__
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run

    return extend


def parsed(verb: Verb, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options as the Python API takes them."""
    values = dict(given)
    declared = Options.of(verb)
    for name, value in given.items():
        kind: type = Options.__annotations__[name]
        flag = (declared[name].spelling or "").split()[0]
        if get_origin(kind) is Mapping:
            values[name] = _pairs(flag, value)
        elif get_origin(kind) is Literal:
            values[name] = str(value)
    return values


def request(verb: Verb, source: list[str], to: Repeated, given: Mapping[str, Any], *, no_settings: bool) -> "Request":
    """The sources, destinations and options of a command: what was typed, and what the settings add."""
    from ..settings import complete

    completed = complete(verb, source, to or (), parsed(verb, given), use_settings=not no_settings)
    return completed._replace(options=_DEFAULTS | completed.options)


def _pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise UsageError(f"{flag} takes NAME=VALUE, and '{text}' is not of that form.")
        pairs[name] = value
    return pairs
