"""Finds the dicts that a Trainer prints. They are parsed as data, and never evaluated."""

import ast
import warnings
from typing import Any

from pydantic_core import from_json

from ....patterns import lazy_pattern

MAX_ROW_BYTES = 2**20
_BRACES = lazy_pattern(rb"'[^'\r\n]*'|\"[^\"\r\n]*\"|[{}\r\n]")


def as_data(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Name(id=name):  # nan and inf
            return name
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            inner = as_data(operand)
            return -inner if isinstance(inner, int | float) else f"-{inner}"
        case ast.Call(func=ast.Name(id="tensor") | ast.Attribute(value=ast.Name(id="np")), args=[first, *_]):
            return as_data(first)
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {str(keyword.arg): as_data(keyword.value) for keyword in keywords}
        case ast.Dict(keys=keys, values=values):
            return {str(key and as_data(key)): as_data(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [as_data(item) for item in items]
    return ast.unparse(node)


def _end(text: bytes, start: int) -> int:
    """Where the dict that begins at `start` ends; 0 if its line ends first."""
    depth = 0
    for token in _BRACES.finditer(text, start, start + MAX_ROW_BYTES):
        if token[0] == b"{":
            depth += 1
        elif token[0] == b"}":
            depth -= 1
        if depth == 0:
            return token.end()
        if token[0] in b"\r\n" or depth > 8:
            break
    return 0


def parse(text: bytes, start: int) -> tuple[dict[str, Any] | None, int]:
    """The dict that begins there, or None if it is damaged; and where to search on."""
    end = text.find(b"}", start, start + 4096) + 1
    try:  # nearly every row is JSON but for its quotes
        return from_json(text[start:end].replace(b"'", b'"'), cache_strings="keys"), end
    except ValueError:
        end = _end(text, start)
    if not end or text.find(b"'epoch'", start, end) < 0:
        return ({}, end) if end else (None, start + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            row = as_data(ast.parse(text[start:end].decode(errors="replace"), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        row = None
    return (row, end) if isinstance(row, dict) else (None, start + 1)
