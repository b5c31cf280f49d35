"""A number is kept as it is printed, unless its unit changes within a curve, as from `950ms` to `1.1s`."""

_TIMES = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_COUNTS = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}
_BYTES = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BINARY = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def factor(unit: str, first_unit: str) -> float:
    """What turns a value into the unit that its curve began with."""
    for sizes in (_TIMES, _COUNTS, _BYTES, _BINARY):
        if unit in sizes and first_unit in sizes:
            return sizes[unit] / sizes[first_unit]
    return 1.0
