"""`trainer-sync trust`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from ..privacy import printable, trust
from ..settings.files import PROJECT_FILE, files
from ..settings.schema import trusted_content

_OF_WANDB = (Path("wandb", "settings"), Path(".wandb", "settings"))


def _nearest() -> list[Path]:
    of_project = [file.path for file in files() if file.of_project][:1]
    if paths := of_project + [path for path in _OF_WANDB if path.is_file()]:
        return paths
    raise UsageError(f"There is no {PROJECT_FILE} here or above, and no wandb/settings. Name the file.")


def _without_headers(line: str) -> str:
    """Any header's value may be a login, whatever its name."""
    return re.sub(r'(:\s*")(?:[^"\\]|\\.)*"', r'\1***"', line) if "headers" in line.partition("=")[0] else line


def change_trust(paths: Sequence[Path], *, revoke: bool) -> None:
    for path in paths or _nearest():
        shown = os.path.relpath(path)
        if revoke:
            trust.revoke(path)
            print(printable(f"{shown} is no longer trusted."))
            continue
        content = trusted_content(path, shown)
        trust.trust(path, content)
        print(printable(f"{shown} is trusted, until this changes:"))
        for line in content.splitlines():
            print(printable(f"  {_without_headers(line)}"))
