"""verl's console: `step:1 - actor/pg_loss:0.012 - critic/score/mean:0.5`."""

import re
from collections import Counter

from ...model import Note, counted
from ...patterns import lazy_pattern
from ...storage import Place
from ...toolkit.readers import number
from .attempts import trainings_in
from .text import blocks, uncoloured
from .training import Hints, Rows, Training

# Searching for the literal first is fast. `training/global_step:1 - ` within a line is no start of one.
LINE = lazy_pattern(rb"step:(?<![\w/]step:)(\d{1,18}) - ([^\s:][^\r\n:]{0,200}:[^\r\n]*)")
_VALUE = lazy_pattern(r"(?:(?:np\.\w+|tensor)\()?([-+.\w]+)(?:[,)\s]|$)")
_WANDB_CUT = range(4000, 4097)
"""W&B's `output.log` keeps about 4,096 characters of a line, Ray's prefix and colours included."""


def _values(fields: list[str], places: Counter[int]) -> dict[str, float]:
    """The numbers of `name:value` fields. Adds their numbers of decimal places to `places`."""
    values = {}
    for field in fields:
        key, _, text = field.rpartition(":")
        match = _VALUE.match(text)
        if key and match and (value := number(match[1])) is not None:
            values[key] = value
            if "." in match[1]:
                places[len(match[1].partition(".")[2])] += 1
    return values


def read(file: Place, hints: Hints) -> list[Training]:
    rows = Rows(file)
    cut = 0
    places = Counter[int]()
    for raw in blocks(file):
        block = uncoloured(raw) if b"step:" in raw else b""
        for line in LINE.finditer(block):
            fields = line[2].decode(errors="replace").split(" - ")
            # verl prints three places or all. Without its line end, only a number with three is known to be whole.
            unended = line.end() == len(block) and (
                hints.growing or not (places.keys() <= {3} and re.search(r"\.\d{3}$", fields[-1]))
            )
            if unended and hints.growing:
                continue
            if unended or len(line[0]) in _WANDB_CUT:
                fields = fields[:-1]
                cut += 1
            if values := _values(fields, places):
                rows.add(int(line[1]), values)
    notes = Note.loss(
        "field_cut_off",
        f"the last field of {counted(cut, 'line')} is left out, since the line may be cut short",
        cut,
        of="points",
    )
    return trainings_in(
        Training(rows.history(), formats={None: ".3f"} if places.keys() == {3} else {}, notes=notes), file
    )
