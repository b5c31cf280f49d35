"""Which resolved paths lie below which. They may be local ones or URLs, so they are compared as text."""

import re
from collections.abc import Collection, Iterable

_SEPARATOR = re.compile(r"[/\\]")


def folders_above(path: str) -> list[str]:
    """The outermost first."""
    return [path[: separator.start()] for separator in _SEPARATOR.finditer(path)]


def with_folders_above(paths: Iterable[str]) -> set[str]:
    distinct = set(paths)
    return distinct | {folder for path in distinct for folder in folders_above(path)}


def is_within(path: str, folders: Collection[str]) -> bool:
    return bool(folders) and (path in folders or any(folder in folders for folder in folders_above(path)))
