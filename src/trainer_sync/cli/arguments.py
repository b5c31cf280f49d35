"""The arguments that the commands share."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from ..errors import UsageError


class KeyStyle(StrEnum):
    namespaced = "namespaced"
    trainer = "trainer"


class Axis(StrEnum):
    step = "step"
    epoch = "epoch"


Many = list[str] | None

Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE...", help="A state file, a run folder, a tree, a URL, or NAME:TARGET as for --to."),
]
To = Annotated[
    list[str],
    Option(
        "--to",
        metavar="DEST",
        help="tensorboard[:DIR], mlflow[:URI], wandb[:[ENTITY/]PROJECT], wandb-offline[:DIR], parquet:DIR or a plugin. "
        "May be repeated.",
    ),
]
Project = Annotated[
    str | None,
    Option(
        "--project",
        "--experiment",
        metavar="NAME",
        help="The project in the destination. Default: the source's, else the tracker's own default.",
    ),
]
Name = Annotated[
    str | None,
    Option(
        metavar="TEMPLATE",
        help="Names for new runs, from {name}, {path}, {project}, {params[KEY]} and {tags[KEY]}.",
    ),
]
Tags = Annotated[Many, Option("--tag", metavar="K=V", help="A tag for every run.")]
Keys = Annotated[KeyStyle, Option(help="namespaced: train/loss, eval/loss. trainer: loss, eval_loss.")]
Rename = Annotated[Many, Option(metavar="OLD=NEW", help="Rename a metric. A * carries over: 'eval/*=val/*'.")]
FromProject = Annotated[Many, Option(metavar="NAME", help="Only this project or experiment of the source.")]
Match = Annotated[Many, Option(metavar="GLOB", help="Only runs with such a name or path.")]
RunIds = Annotated[Many, Option(metavar="ID", help="Only the tracker's run with this id.")]
Include = Annotated[Many, Option(metavar="GLOB", help="Only such metrics, and the epoch.")]
Exclude = Annotated[Many, Option(metavar="GLOB", help="Leave such metrics out.")]
Files = Annotated[bool, Option("--files", help="The runs' files too; never a Trainer's weights.")]
Jobs = Annotated[
    int | None,
    Option(metavar="N", help="Local workers. Default: as the machine and the work warrant."),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Debug = Annotated[bool, Option("--debug", help="Print the traceback of each error.")]


def pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise UsageError(f"{flag} takes NAME=VALUE, and '{text}' is not of that form.")
        found[name] = value
    return found


def moment(text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(f"--start-time takes a date such as 2025-03-01T14:30:00Z, not '{text}'.") from None
