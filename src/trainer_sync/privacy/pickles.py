"""Named secrets in a pickle. Its opcodes are only read: nothing in it is imported, called or unpickled."""

import pickletools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from .kinds import Kind
from .names import Grade, grade_of, is_secret

_SILENT = ("FRAME", "EMPTY_LIST", "MARK", "LIST")
"""So a list's first item counts as its name's value."""
_NEARBY = 8
LARGEST = 2**24
"""Settings are small. In a larger pickle only the bytes are searched."""


def _pushed(data: bytes) -> Iterator[object]:
    """What each opcode puts on the stack, if that is a string."""
    memo: dict[object, object] = {}
    last: object = None
    with suppress(ValueError, MemoryError, OverflowError):
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
                memo[len(memo) if argument is None else argument] = last
            elif opcode.name not in _SILENT:
                last = memo.get(argument) if opcode.name.endswith("GET") else argument
                yield None if opcode.name == "GLOBAL" else last


def has_named_secret(file: IO[bytes], kind: Kind) -> bool:
    """In a dict, a value comes right after its name."""
    file.seek(0)
    if kind is Kind.DATA or len(data := file.read(LARGEST + 1)) > LARGEST:
        return False
    name = None
    outer = deque[str](maxlen=_NEARBY)
    for value in _pushed(data):
        if name is None or not isinstance(value, str) or value.startswith("--"):
            outer.extend([name] if name else [])
            name = value[:200] if isinstance(value, str) else None
        elif _is_secret(name, value, outer, kind):
            return True
        else:
            name = None
    return False


def _is_secret(name: str, value: str, outer: Iterable[str], kind: Kind) -> bool:
    """Data sets such as nuScenes call their ids `token`. Inside `wandb` or `hub`, that is a credential."""
    if kind >= Kind.CODE:
        return is_secret(name, value, trusts_name=True)
    if not is_secret(name, value, trusts_name=False):
        return False
    return name.isupper() or Grade.STRONG in (grade_of(name), *(grade_of(f"{above}.{name}") for above in outer))
