"""Params, as they are compared and stored."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any

from ..patterns import lazy_pattern

LAST_DIGITS = 1e-15
"""The relative error of a number that has passed through W&B's config or summary."""
_WORDS = {"True": True, "true": True, "False": False, "false": False, "None": None, "null": None}
_INTEGER = lazy_pattern(r"0|-?[1-9][0-9]{0,99}")
_FLOAT = lazy_pattern(
    r"-?(?![1-9][0-9]*\.[1-9]0$)(0|[1-9][0-9]*)\.[0-9]+"  # but 3.10 is a version
    r"|-?[0-9]+(\.[0-9]*)?[eE][-+][0-9]{1,3}|-?[1-9](\.[0-9]+)?[eE][0-9]{1,2}"  # and 123e456 is a hash
    r"|nan|-?inf"
)


def typed(value: Any) -> Any:
    """The number, boolean, None, list or dict of which a tracker has made this text. Other text, such as 007, stays."""
    if not isinstance(value, str):
        return value
    if value in _WORDS:
        return _WORDS[value]
    if _INTEGER.fullmatch(value):
        return int(value)
    if _FLOAT.fullmatch(value):
        return float(value)
    if value.startswith(("[", "{")) and "\\" not in value:  # Python warns of an odd escape
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parsed = ast.literal_eval(value)
            if isinstance(parsed, list | dict) and str(parsed) == value:
                return parsed
    return value


def comparable(value: Any) -> int | float | str:
    """One form for a param, whether its source has types or, as MLflow, only text: 0.0001 and "1e-4" are equal."""
    text = str(value)
    if re.fullmatch(r"[-+]?\d{1,100}", text):  # a seed may have more digits than a float holds
        return int(text)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", text):
        return float(text)
    return {"true": "True", "false": "False", "none": "None", "null": "None"}.get(text.lower(), text)


def json_safe(value: Any) -> Any:
    """Data that every tracker stores as it is. W&B, for one, turns a NaN in its config into null."""
    if isinstance(value, Mapping):
        return {json_safe(str(name)): json_safe(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and isfinite(value)):
        return value
    # PostgreSQL refuses NUL, and everything refuses the surrogates of an undecodable file name.
    return str(value).replace("\0", "\ufffd").encode(errors="backslashreplace").decode()
