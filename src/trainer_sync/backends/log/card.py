"""The model card that a Trainer writes: its table of results, and its hyper-parameters."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ...storage import Place
from ...toolkit.readers import number
from .attempts import stitch
from .results import Logging, Table, is_results, training_of
from .text import document
from .training import Hints, Training

HEADER = re.compile(rb"Training Loss[ \t]*\|[^\r\n]{0,80}Step")


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def _params(lines: list[str]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    start = next((at for at, line in enumerate(lines) if line.endswith("# Training hyperparameters")), len(lines))
    for line in takewhile(lambda line: not line.startswith("#"), lines[start + 1 :]):
        if found := re.fullmatch(r"[-*] (\w+): (.*)", line):
            name, text = found.groups()
            value = number(text)
            params[name] = int(text) if re.fullmatch(r"-?\d{1,18}", text) else text if value is None else value
    return params


def read(file: Place, hints: Hints) -> list[Training]:
    lines = [text for line in document(file).splitlines() if (text := line.strip())]
    tables, logging = [], Logging.set_in("\n".join(lines))  # axolotl's cards quote its settings
    for at, line in enumerate(lines):
        if "|" in line and is_results(names := _cells(line)):
            body = takewhile(lambda line: "|" in line and not is_results(_cells(line)), lines[at + 1 :])
            cells = [_cells(line) for line in body if line.strip("|:- \t")]
            training = training_of(Table(names, cells, ".4f", logging), hints, file)
            tables.append(replace(training, params=_params(lines)))
    return stitch(tables, [], file)
