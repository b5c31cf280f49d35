"""Takes the numbers out of a block of lines, with numpy: a Python call for each would cost more than all the rest.

What is left of a line is its template. A log has few of those, so the grammar is run on each just once.
A number is kept as it is printed, unless its unit changes within a curve, as from `950ms` to `1.1s`.
"""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....model import Floats, Ints
from ....patterns import lazy_pattern

MARK = b"\x01"
"""Stands for a number in a template."""
_PLAIN = lazy_pattern(
    rb"(?P<sign>[-+]?)(?P<integer>0*)\.?(?P<fraction>0*)(?:[eE](?P<e_sign>[-+]?)(?P<exponent>0{1,3}))?"
)
_WIDEST = 32
_FEW = 48
_EXACT_DIGITS = 15
_EXACT_POWER = 22
"""Within these, a float holds the digits and the power of ten exactly, so one operation rounds as `float` does."""
_POWERS = np.array([float(10**power) for power in range(_EXACT_POWER + 1)])
_TIMES = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_COUNTS = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}
_BYTES = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_BINARY = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


class Numbers:
    def __init__(self, block: bytes) -> None:
        """The block's lines all end in a line feed."""
        self._text = b"\n" + block + b"\n" * _WIDEST
        data = self._data = np.frombuffer(self._text, np.uint8)
        inside = _in_numbers(data)
        edges = inside[1:] != inside[:-1]
        bounds = np.flatnonzero(edges) + 1
        self.starts = bounds[0::2]
        self.ends = bounds[1::2]
        marked = data * ~inside
        marked[self.starts] = MARK[0]
        self.templates = marked[1:-_WIDEST].tobytes().translate(None, b"\0").split(b"\n")[:-1]
        self._firsts: Ints | None = None
        self._windows = sliding_window_view(data, _WIDEST)

    def firsts(self) -> Ints:
        """For each line, how many numbers stand before it."""
        if self._firsts is None:
            self._firsts = self.starts.searchsorted(np.flatnonzero(self._data == ord("\n"))[: len(self.templates)])
        return self._firsts

    def text(self, first: int, last: int) -> bytes:
        """From one number to another."""
        return self._text[self.starts[first] : self.ends[last]]

    def values(self, chosen: Ints) -> Floats:
        """NaN for what is no number after all, such as `1.2.3`."""
        values = np.empty(len(chosen))
        starts = self.starts[chosen]
        lengths = self.ends[chosen] - starts
        left = np.ones(len(chosen), np.bool_)
        counts = np.bincount(np.minimum(lengths, _WIDEST))[:_WIDEST] if len(chosen) > _FEW else np.empty(0)
        for length in np.flatnonzero(counts > _FEW).tolist():
            alike = slice(None) if counts[length] == len(chosen) else np.flatnonzero(lengths == length)
            values[alike], left[alike] = _of_one_length(self._windows[starts[alike], :length])
        at = np.flatnonzero(left)
        spans = zip(starts[at].tolist(), lengths[at].tolist(), strict=True)
        values[at] = [_value(self._text[start : start + length]) for start, length in spans]
        return values

    def joined(self, firsts: Ints, parts: int) -> Floats:
        """The values of numbers in several parts, such as `6,697`."""
        pieces = firsts[:, None] + np.arange(parts)
        lengths = self.ends[pieces] - self.starts[pieces]
        if (lengths[:, 1:] == 3).all() and (self._data[self.ends[firsts]] == ord(",")).all():
            values = self.values(pieces.ravel()).reshape(pieces.shape)
            if (values[:, 0] >= 1).all() and (values[:, 0] < 1000).all() and (values == np.rint(values)).all():
                return np.asarray(values @ 1000.0 ** np.arange(parts)[::-1])
        return np.array([_with_commas(self.text(first, first + parts - 1)) for first in firsts.tolist()])


def finite(counts: Floats) -> Floats:
    counts[np.isinf(counts)] = np.nan
    return counts


def _value(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _in_numbers(data: np.ndarray) -> np.ndarray:
    """Which bytes are a number's digits, point, sign or exponent. The first two and last two bytes never are."""
    digit = (data - ord("0")) < 10
    point = data == ord(".")
    exponent = (data | 32) == ord("e")
    sign = (data == ord("-")) | (data == ord("+"))
    inside = digit.copy()
    before, here, after, later = (slice(at, len(data) - 3 + at) for at in range(4))
    inside[here] |= point[here] & digit[after] & ~point[before]
    has_power = digit[after] | (sign[after] & digit[later])
    is_exponent = exponent[here] & digit[before] & has_power
    inside[here] |= is_exponent
    # `top-1` and `2024-05-01` have hyphens.
    follows_word = digit[before] | (((data[before] | 32) - ord("a")) < 26) | sign[before]
    inside[here] |= sign[here] & inside[after] & ~follows_word
    inside[after] |= sign[after] & is_exponent
    return np.asarray(inside)


def _of_one_length(texts: np.ndarray) -> tuple[Floats, np.ndarray]:
    """The values of the numbers that are spelled like many others, and which numbers are left to parse."""
    values = np.empty(len(texts))
    left = np.ones(len(texts), np.bool_)
    digits = texts - ord("0")
    zeroed = texts - digits * (digits < 10)
    first = zeroed[0].tobytes()
    if zeroed.tobytes() == first * len(texts) and (parts := _PLAIN.fullmatch(first)):  # the usual case
        return _spelled_alike(texts, digits, parts), ~left
    spellings = zeroed.view(f"S{texts.shape[1]}").ravel()
    untried = left.copy()
    for _ in range(8):
        if np.count_nonzero(untried) <= _FEW:
            break
        spelling = spellings[untried.argmax()]
        alike = spellings == spelling
        untried &= ~alike
        if parts := _PLAIN.fullmatch(spelling):
            chosen = slice(None) if alike.all() else alike
            values[chosen] = _spelled_alike(texts[chosen], digits[chosen], parts)
            left &= ~alike
    return values, left


def _spelled_alike(texts: np.ndarray, digits: np.ndarray, parts: re.Match[bytes]) -> Floats:
    columns = [*range(*parts.span("integer")), *range(*parts.span("fraction"))]
    exponent = _whole(digits, [*range(*parts.span("exponent"))]) if parts["exponent"] else np.zeros(1)
    power = (-exponent if parts["e_sign"] == b"-" else exponent).astype(np.int64) - len(parts["fraction"])
    if len(columns) > _EXACT_DIGITS or np.abs(power).max() > _EXACT_POWER:
        return texts.view(f"S{texts.shape[1]}").ravel().astype(np.float64)
    size = _whole(digits, columns)
    if parts["exponent"]:
        size *= _POWERS[np.maximum(power, 0)]
    size /= _POWERS[np.maximum(-power, 0)]
    return np.asarray(-size if parts["sign"] == b"-" else size)


def _whole(digits: np.ndarray, columns: list[int]) -> Floats:
    total = digits[:, columns[0]].astype(np.float64)
    for column in columns[1:]:
        total *= 10
        total += digits[:, column]
    return total


def _with_commas(text: bytes) -> float:
    """The value of a number whose commas stand between thousands, or else are its decimal mark."""
    is_grouped = re.fullmatch(rb"[-+]?[1-9]\d{0,2}([,_]\d{3})+(\.\d+)?", text)
    return _value(text.translate(None, b",_") if is_grouped else text.replace(b",", b".").replace(b"_", b" "))


def converted(values: Floats, unit: str, first_unit: str) -> Floats:
    """The values in the unit that their curve began with."""
    if "/" in unit and unit.split("/") == first_unit.split("/")[::-1]:  # tqdm's `it/s` and `s/it`
        with np.errstate(divide="ignore"):
            return 1 / values
    for sizes in (_TIMES, _COUNTS, _BYTES, _BINARY):
        if unit in sizes and first_unit in sizes:
            return values * (sizes[unit] / sizes[first_unit])
    return values


def in_seconds(parts: list[Floats], units: list[str]) -> Floats:
    """The seconds of a duration in several parts, such as `1m 30s`."""
    return np.asarray(sum(values * _TIMES[unit] for values, unit in zip(parts, units, strict=True)))
