"""What a push last wrote to a copy, by hash. It tells a change in the source from somebody's edit of the copy."""

import json
import struct
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any
from zlib import crc32

# No tag has a NUL, so these labels can share a mapping with the tags.
DESCRIPTION = "\0description"
PARENT = "\0parent"
NAME = "\0name"
_PAIR = struct.Struct(">II")


def _hash(value: Any) -> int:
    text = json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else repr(value)
    return crc32(text.encode())


class Written:
    """A hash of each name and of its value. A manifest stores it as text."""

    def __init__(self, stored: str | None) -> None:
        self._values: dict[int, int] = dict(_PAIR.iter_unpack(b64decode(stored or "")))

    def __len__(self) -> int:
        return len(self._values)

    def knows(self, name: str) -> bool:
        return _hash(name) in self._values

    def has(self, name: str, value: Any) -> bool:
        return self._values.get(_hash(name)) == _hash(value)

    def updated(self, values: Mapping[str, Any]) -> str:
        """The stored form, once these are written too."""
        hashes = self._values | {_hash(name): _hash(value) for name, value in values.items()}
        return b64encode(b"".join(_PAIR.pack(*pair) for pair in sorted(hashes.items()))).decode()
