"""The credentials that this process has. A script that prints one need not say what it is."""

import netrc
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from .names import has_hint, is_secret, looks_random
from .search import Span

_SHORTEST = 12


@cache
def credentials() -> tuple[bytes, ...]:
    # The cheap tests go first. `PATH` and `PWD` have a hint, and grading them would compile the longest patterns.
    suspects = {name: value for name, value in os.environ.items() if has_hint(name) and looks_random(value)}
    values = [value.strip() for name, value in suspects.items() if is_secret(name, value, trusts_name=False)]
    with suppress(OSError, ValueError, RuntimeError, netrc.NetrcParseError):  # where `wandb login` keeps its key
        logins = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts.values()
        values += [password for _, _, password in logins if looks_random(password)]
    return tuple({value.encode() for value in values if len(value) >= _SHORTEST})


def reread_credentials() -> None:
    """A notebook may log in between two commands."""
    credentials.cache_clear()


def literals_in(data: bytes, literals: tuple[bytes, ...]) -> Iterator[Span]:
    for literal in literals:
        at = data.find(literal)
        while at >= 0:
            yield at, at + len(literal)
            at = data.find(literal, at + len(literal))
