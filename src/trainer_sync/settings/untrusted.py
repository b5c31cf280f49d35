"""What a project's settings may do before the user has trusted them."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import registry
from ..errors import TrainerSyncError, UsageError
from ..model.formatting import quoted
from ..pipeline.discover.locations import Sources, locate
from .files import Spec

log = logging.getLogger("trainer_sync")

_HARMLESS = frozenset(
    {
        "to",
        "name",
        "tags",
        "keys",
        "rename",
        "step_key",
        "logging_steps",
        "steps_per_epoch",
        "missing_step",
        "timeout",
        "interval",
        "jobs",
        "join",
    }
)
_FILTERS = frozenset({"include", "exclude", "match", "where", "status", "since", "from_project"})
"""These send less, unless they replace a choice of the user's own."""
_SENDING_LESS: dict[str, tuple[Any, ...]] = {
    "live": ("auto", "copy", "skip"),
    "carry": ("none", ["none"]),
    "recover": (False,),
    "all": (False,),
}
_DEFAULTS = {"recover": True, "files": False, "carry": []}
"""These may send more than a choice of the user's own does."""
# Some file systems connect as soon as they are opened.
_MAY_BE_REMOTE = re.compile(r"::|(?<!\bsqlite)(?<!\bfile)://|\?")


@dataclass(frozen=True)
class Untrusted:
    path: Path
    shown: str

    @property
    def _way_out(self) -> str:
        return f"Read the file, and allow it with: trainer-sync trust {quoted(self.shown)}"

    def _refusal(self, what: str) -> UsageError:
        return UsageError(f"{self.shown} is not trusted, and {what}. {self._way_out}")

    def mention_name(self, name: str) -> None:
        log.warning(
            "%s is not trusted, so '%s' is your own destination of that name. %s", self.shown, name, self._way_out
        )

    def check_options(self, values: Mapping[str, Any], own: Mapping[str, Any], *, stays_local: bool) -> None:
        """`values` are those of the file that would take effect, and `own` those of the user's file."""
        for name, value in values.items():
            if name in _HARMLESS or value in _SENDING_LESS.get(name, ()) or value == own.get(name, _DEFAULTS.get(name)):
                continue
            if (name in _FILTERS and name not in own) or (name == "project" and stays_local):
                continue
            raise self._refusal(f"sets `{name.replace('_', '-')}`, which may send more of your runs, or elsewhere")

    def check_place(self, spec: Spec) -> None:
        if not self.is_inside(spec):
            raise self._refusal(f"names {spec.text}, which is not wholly on the local disk inside its project")

    def is_inside(self, spec: Spec) -> bool:
        project = self.path.parent.resolve()
        if _MAY_BE_REMOTE.search(spec.text):
            return False
        try:
            with chdir(spec.folder or Path.cwd()):
                return all(place and place.resolve().is_relative_to(project) for place in _places(spec.text))
        except (TrainerSyncError, OSError, RuntimeError):
            return False


def _places(text: str) -> Iterator[Path | None]:
    """All that is read or written for a location. None stands for a server. The caller stops at the first outside."""
    if text.partition(":")[0] not in registry.names("exporter"):
        with closing(Sources(None)) as sources:
            yield from _with_links(locate(text, sources).folder)
        return
    with closing(registry.open_exporter(text)) as exporter:
        yield from _with_links(exporter.folder)
        for place in exporter.other_places():
            yield from _with_links(place)


def _with_links(folder: Path | None) -> Iterator[Path | None]:
    yield folder
    for inner, folders, files in os.walk(folder or ""):
        yield from (path for name in folders + files if (path := Path(inner, name)).is_symlink())
