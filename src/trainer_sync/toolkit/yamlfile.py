"""Reads settings that a program dumped as YAML, such as Lightning's `hparams.yaml`. Python objects stay data."""

import re
from typing import Any

import yaml

from ..errors import PermanentError
from ..storage import Place, as_text
from .readers import refuse_lfs_pointer

MAX_YAML_BYTES = 2**20
# An alias repeats a value, so a few lines can stand for billions.
_MAX_VALUES = 200_000
_MAX_CHARACTERS = 16 * MAX_YAML_BYTES
_MAX_DEPTH = 32


class _Loader(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > _MAX_VALUES:
            raise OverflowError


def _as_data(loader: _Loader, tag: str, node: Any) -> Any:
    """What stands under a tag such as `!!python/object:argparse.Namespace`."""
    if isinstance(node, yaml.MappingNode):
        content = loader.construct_mapping(node, deep=True)
        return content.get("dictitems", content) if "python/object/new:" in tag else content
    if isinstance(node, yaml.ScalarNode):
        return node.value or tag.rpartition(":")[2]
    items = loader.construct_sequence(node, deep=True)
    if tag.endswith("Path"):
        return "/".join(part for part in items if isinstance(part, str)).replace("//", "/")
    return items[0] if "python/object/apply:" in tag and len(items) == 1 else items  # one argument: an enum


_Loader.add_multi_constructor("", _as_data)
# PyYAML follows YAML 1.1, in which `1e-5` is text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def _check_size(settings: Any) -> None:
    values = 0
    characters = 0
    pending = [(settings, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, dict | list | tuple | set):
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            values += len(inner)
            pending += ((item, depth + 1) for item in inner)
        if isinstance(value, str | bytes):
            characters += len(value)
        if values > _MAX_VALUES or characters > _MAX_CHARACTERS or depth > _MAX_DEPTH:
            raise OverflowError


def read_settings(file: Place) -> dict[str, Any]:
    data = file.read(MAX_YAML_BYTES)
    refuse_lfs_pointer(data, file)
    try:
        settings = yaml.load(as_text(data), _Loader) or {}
        _check_size(settings)
    except (OverflowError, RecursionError):
        raise PermanentError(f"{file} is past the limit of {_MAX_VALUES:,} values or {_MAX_DEPTH} levels.") from None
    except Exception as error:
        # The cause quotes the file, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise PermanentError(f"{file} is not valid YAML{f' (line {mark.line + 1})' if mark else ''}.") from None
    if not isinstance(settings, dict):
        raise PermanentError(f"{file} holds no names with values.")
    return {str(name): value for name, value in settings.items()}
