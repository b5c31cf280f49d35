"""A log's params: from the file that its framework writes beside it, or from the lines in which it prints them."""

import ast
import re
import warnings
from contextlib import suppress
from typing import Any

from ...errors import PermanentError
from ...model import Note
from ...storage import Place
from ...toolkit.readers import unreadable
from .console.dicts import as_data
from .presets import Preset
from .text import document

_MAX_PYTHON_BYTES = 2**20


def settings_file(log: Place, preset: Preset) -> Place | None:
    return next((file for path in preset.settings if (file := log.parent / path).is_file()), None)


def _assignments(file: Place) -> dict[str, Any]:
    """MMEngine's settings are Python. They are parsed as data, and never run."""
    if file.stat().size > _MAX_PYTHON_BYTES:
        raise PermanentError(f"{file} is larger than the limit of {_MAX_PYTHON_BYTES // 2**20} MiB.")
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(document(file)).body
        assigned = [
            (statement.targets[0], statement.value) for statement in statements if isinstance(statement, ast.Assign)
        ]
        return {target.id: as_data(value) for target, value in assigned if isinstance(target, ast.Name)}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise PermanentError(f"{file} is not valid Python.") from None


def params_from_file(log: Place, preset: Preset, notes: list[Note]) -> dict[str, Any]:
    try:
        if file := settings_file(log, preset):
            from ...toolkit.yamlfile import read_settings

            return _assignments(file) if file.name.endswith(".py") else read_settings(file)
    except (PermanentError, OSError) as error:
        notes += unreadable(log, error, of="params")
    return {}


def printed_params(head: str, setting_line: str) -> dict[str, Any]:
    """A resume prints them again. The first ones count, as they are those of the first points."""
    params: dict[str, Any] = {}
    for name, text in re.findall(setting_line, head, re.MULTILINE):
        value = text = text.strip()
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
            if len(text) < 1000 and re.match(r"[-\d\[(]|True$|False$|None$", text):
                ast.literal_eval(text)
                value = as_data(ast.parse(text, mode="eval").body)
        params.setdefault(name, value)
    return params
