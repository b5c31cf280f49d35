"""Masks params, tags and logged values, and compares values of which one is masked."""

import re
from collections.abc import Mapping
from typing import Any

from .kinds import Kind, kind_of_logged
from .names import Grade, grade_of, is_secret
from .text import MASK, scrub, scrub_name

_MASKS = re.compile(r"""\*\*\*|(?<=: )['"]<[A-Z0-9_./ -]+>['"]""")


def mask(values: Mapping[str, Any], kind: Kind = Kind.SETTINGS) -> dict[str, Any]:
    """Params or tags with each secret replaced as the Trainer does it: `hub_token` becomes `<HUB_TOKEN>`."""
    return {
        scrub_name(name): MASK if _is_secret(_label(name, values), value, kind) else mask_value(name, value, kind)
        for name, value in values.items()
    }


def _label(name: str, values: Mapping[str, Any]) -> str:
    """Where a tracker has flattened them, `argv.1` is named by the flag `argv.0`, and `env.value` by `env.name`."""
    outer, dot, last = name.rpartition(".")
    if dot and last.isdecimal() and len(last) < 9:
        return _name_of(values[name], values.get(f"{outer}.{int(last) - 1}"), "")
    return str(values.get(f"{outer}.name", "")) if last == "value" else ""


def _is_secret(name: str, value: Any, kind: Kind) -> bool:
    if kind is Kind.DATA or not isinstance(value, str | int) or grade_of(name) is Grade.NONE:
        return False
    return is_secret(name, str(value), trusts_name=kind is Kind.SETTINGS)


def _name_of(item: Any, before: Any, list_name: str) -> str:
    """In a command line that is kept as a list, a value has the name of the flag before it."""
    if isinstance(item, str) and item.startswith("--"):
        return ""
    is_named = isinstance(before, str) and re.fullmatch(r"--[\w.-]+|[A-Z][A-Z0-9_.]+", before)
    return before.lstrip("-") if is_named else list_name


def _mask_item(name: str, item: Any, kind: Kind) -> Any:
    flag, _, value = item.partition("=") if isinstance(item, str) else ("", "", "")
    if re.fullmatch(r"--[\w.-]+", flag) and " -" not in value and _is_secret(flag, value, kind):
        return f"{flag}={MASK}"
    return MASK if _is_secret(name, item, kind) else mask_value("", item, kind)


def _mask_list(name: str, items: list[Any], kind: Kind) -> list[Any]:
    masked = [
        _mask_item(_name_of(it, before, name), it, kind) for before, it in zip([None, *items], items, strict=False)
    ]
    # It takes the whole command to see that the word behind `curl -u` is a login.
    if len(masked) > 1 and all(isinstance(item, str) and not re.search(r"\s", item) for item in masked):
        words = scrub(" ".join(masked), Kind.DATA).split(" ")
        return words if len(words) == len(masked) else masked
    return masked


def mask_value(name: str, value: Any, kind: Kind = Kind.SETTINGS) -> Any:
    if _is_secret(name, value, kind):
        return f"<{scrub_name(name).upper()}>"
    if isinstance(value, dict):
        # As in `{"name": "HF_TOKEN", "value": ...}`, or `api_keys: {"first": ...}`.
        label = value.get("name") or value.get("key")
        outer = label if isinstance(label, str) and "value" in value else name
        return {
            scrub_name(key): MASK
            if not _is_secret(key, inner, kind) and _is_inside_a_secret(outer, key, inner, kind)
            else mask_value(key, inner, kind)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return _mask_list(name, value, kind)
    if not isinstance(value, str):
        return value
    if value.startswith(("[", "{", "(")) and grade_of(name) is not Grade.NONE and kind > Kind.DATA:
        return scrub(f"secrets={value}", kind).removeprefix("secrets=")  # a tracker has made text of a list
    return scrub(value, kind)


def _is_inside_a_secret(outer: str, key: str, value: Any, kind: Kind) -> bool:
    if key == "value":
        return _is_secret(outer, value, kind)
    return bool(outer) and _is_secret(f"{outer}.{key}", value, kind)


def shows_a_secret(name: str, value: Any) -> bool:
    return repr(mask_value(name, value)) != repr(value)


def mask_logged(name: str, value: Any) -> Any:
    """A logged text or list is data, unless its name says that it is a credential or the script's settings."""
    if _is_secret(name, value, Kind.SETTINGS):
        return f"<{scrub_name(name).upper()}>"
    return mask_value("", value, kind_of_logged(name))


def mask_traced(value: Any) -> Any:
    """Data that has a call's arguments in it. A key is trusted as a param's name is, and a text is searched as code."""
    return mask_value("", _masked_by_keys("", value), Kind.CODE)


def _masked_by_keys(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked_by_keys(key, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_masked_by_keys("", item) for item in value]
    return MASK if _is_secret(name, value, Kind.SETTINGS) else value


def fits(masked: str, text: str) -> bool:
    """Whether `text` reads as `masked` does, apart from what is masked in that."""
    first, *rest = _MASKS.split(masked)
    if not rest or not text.startswith(first):
        return masked == text
    at = len(first)
    for part in rest[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text[at:].endswith(rest[-1])


def _is_masked_whole(name: str, text: str) -> bool:
    """A nested name is masked before it is joined to those above it."""
    is_its_name = len(text) > 2 and text.startswith("<") and f"{name.upper()}>".endswith(text[1:])
    return is_its_name and bool(re.search("token|key|secret|pass|pwd|credential|auth|sig|cookie|api", name.lower()))


def same_but_for_masks(name: str, one: Any, other: Any) -> bool:
    """Whether two values of a param differ only where one of them is masked.

    The Trainer's callbacks, an earlier release and `--no-mask` each hide more or less than today's rule.
    """
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_but_for_masks(key, one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(same_but_for_masks("", *pair) for pair in zip(one, other, strict=True))
    texts = str(one), str(other)
    if any(_is_masked_whole(name, text) for text in texts):
        return True
    return fits(*texts) or fits(*texts[::-1]) or scrub(texts[0]) == scrub(texts[1])


def hides_more(name: str, one: Any, other: Any) -> bool:
    """Whether `one` is `other` with something masked that `other` shows."""

    def masks(text: str) -> int:
        return len(_MASKS.findall(text)) + _is_masked_whole(name, text)

    more = masks(str(one))
    return more > 0 and more > masks(str(other)) and same_but_for_masks(name, one, other)
