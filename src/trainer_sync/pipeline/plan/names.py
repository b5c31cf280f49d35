"""Gives each metric, param and tag a name that the destination accepts."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from ...contract import Limits
from ...model import Manifest, Metric, Run, digest


class _Namespace:
    """The names in use in one run, and the free name nearest to a wanted one."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._taken = set(map(self._key, limits.reserved_names))
        self._folders: set[str] = set()

    def _key(self, name: str) -> str:
        if not self._limits.accent_sensitive:
            letters = (letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
            name = "".join(letters).rstrip(" ")
        return name if self._limits.case_sensitive else name.lower()

    def _cut(self, name: str, spare: int = 0) -> str:
        most = self._limits.max_name_length
        if most is None:
            return name
        if self._limits.names_are_files:
            return name.encode()[: most - spare].decode(errors="ignore")
        return name[: most - spare]

    def _cleaned(self, name: str) -> str:
        refused = self._limits.refused_characters
        return (re.sub(refused, "_", name) if refused else name) or "_"

    def accepts(self, name: str) -> bool:
        return self._cut(self._cleaned(name)) == name

    def take(self, name: str) -> None:
        self._taken.add(self._key(name))
        if self._limits.names_are_files:
            self._folders.update(self._key(name[: slash.start()]) for slash in re.finditer("/", name))

    def claim(self, wanted: str, original: str) -> str:
        name = self._cleaned(wanted)
        if self._limits.names_are_files:
            name = re.sub("/", lambda slash: "_" if self._key(name[: slash.start()]) in self._taken else "/", name)
        free = name
        suffix = original
        while self._cut(free) != free or self._key(free) in self._taken or self._key(free) in self._folders:
            suffix = digest(suffix)[:6]
            free = f"{self._cut(name, 7)}_{suffix}"
        self.take(free)
        return free


def _assign(
    wanted: Mapping[str, str], limits: Limits, fixed: Mapping[str, str], held: Collection[str]
) -> dict[str, str]:
    space = _Namespace(limits)
    stored = dict(fixed)
    for name in fixed.values():
        space.take(name)
    # A name stays with the curve that has it; then a key that needs no change goes before one that does.
    for name in sorted(wanted, key=lambda name: (name not in held, not space.accepts(wanted[name]))):
        if name not in stored:
            stored[name] = space.claim(wanted[name], name)
    return stored


def plain_names(names: Iterable[str], limits: Limits) -> dict[str, str]:
    """The stored name of each param or tag."""
    wanted = {name: name for name in names}
    if not (limits.refused_characters or limits.max_name_length):
        return wanted
    return _assign(wanted, limits, {}, ())


def wanted_name(name: str, run: Run, manifest: Manifest) -> str:
    """A metric's name under `--keys`, before the destination's limits apply."""
    if not manifest.trainer_keys:
        return name
    if name in run.scores and name.startswith("final/"):
        return "final/" + Metric.parse(name.removeprefix("final/")).trainer_key
    if name in run.scores and name.startswith("test/predict_"):
        return name.removeprefix("test/")
    return Metric.parse(name).trainer_key


def metric_names(run: Run, manifest: Manifest, limits: Limits, held: Collection[str]) -> dict[str, str]:
    """The stored name of each metric and score. `held` names those that the destination already has."""
    wanted = {name: wanted_name(name, run, manifest) for name in (*run.history.series, *run.scores, *held)}
    return _assign(wanted, limits, {name: stored for stored, name in manifest.names.items()}, set(held))
