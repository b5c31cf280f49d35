"""A number is kept as it is printed, unless its unit changes within a curve, as from `950ms` to `1.1s`."""

import numpy as np

from ....model import Floats

_TIMES = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_COUNTS = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}
_BYTES = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BINARY = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def converted(values: Floats, unit: str, first_unit: str) -> Floats:
    """In the unit that their curve began with."""
    if "/" in unit and unit.split("/") == first_unit.split("/")[::-1]:  # tqdm's `it/s` and `s/it`
        with np.errstate(divide="ignore"):
            return 1 / values
    for sizes in (_TIMES, _COUNTS, _BYTES, _BINARY):
        if unit in sizes and first_unit in sizes:
            return values * (sizes[unit] / sizes[first_unit])
    return values


def in_seconds(parts: list[Floats], units: list[str]) -> Floats:
    """`1m 30s`."""
    return np.asarray(sum(values * _TIMES[unit] for values, unit in zip(parts, units, strict=True)))
