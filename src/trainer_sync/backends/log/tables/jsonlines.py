"""JSON lines with a step: LLaMA-Factory's `trainer_log.jsonl`, ms-swift's `logging.jsonl`, and any other."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from ....errors import PermanentError
from ....model import Note, counted
from ....patterns import lazy_pattern
from ....storage import Place
from ....toolkit.readers import integers_rounded, is_rounded, leaves, number
from ..text import blocks, document
from ..training import NO_TIME, WRAPPER_STEP_KEYS, Hints, Training, clock_ms, lines_left_out, step_name
from .shape import trainings_of
from .sheet import SheetBuilder

_FACTORY_STEP, _SWIFT_STEP = WRAPPER_STEP_KEYS
_FACTORY_KEYS = {"lr": "learning_rate", "accuracy": "rewards/accuracies", "total_tokens": "num_input_tokens_seen"}
"""LLaMA-Factory's names for what the state calls otherwise."""
_PROGRESS = ("percentage", "elapsed_time", "remaining_time")
_ARRAY = lazy_pattern(rb"\s*\[\s*(\{[^{}]*\})")


def _object(line: bytes) -> dict[str, Any] | None:
    try:
        row = from_json(line, cache_strings="keys")
    except ValueError:
        return None
    return row if isinstance(row, dict) else None


def _objects(file: Place, damaged: list[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    line_number = 0
    for block in blocks(file):
        if not line_number and _ARRAY.match(block):  # the lines, gathered into one list
            try:
                rows = from_json(document(file))
            except ValueError as error:
                raise PermanentError(f"{file} is neither JSON lines nor a JSON list: {error}.") from error
            damaged += [line_number for line_number, row in enumerate(rows, 1) if not isinstance(row, dict)]
            yield from ((line_number, row) for line_number, row in enumerate(rows, 1) if isinstance(row, dict))
            return
        for line in block.splitlines():
            line_number += 1
            if (row := _object(line)) is None and line.strip():
                damaged.append(line_number)
                # A crash cut a line short, and the restart went on in it. The row that it wrote begins like any other.
                opening = re.match(rb'\s*(\{"[^"]*)', line)
                row = _object(line[line.rfind(opening[1] if opening else b"{") :])
            if row is not None:
                yield line_number, row


def first_rows(head: bytes) -> list[dict[str, Any]]:
    """The first rows, or none if the text is not JSON lines. A state can have a row on a line of its own too."""
    if (array := _ARRAY.match(head)) and b'"step"' not in array[0]:  # else it is a Trainer's `log_history`
        return list(filter(None, [_object(array[1])]))
    lines = head[: 2**18].lstrip().splitlines()[:50] if head.lstrip().startswith(b"{") else []
    if not lines or (_object(lines[0]) is None and b'"log_history"' in head):
        return []
    return [row for line in lines if (row := _object(line)) and "log_history" not in row]


def _with_state_keys(row: dict[str, Any]) -> dict[str, Any]:
    """A row of LLaMA-Factory's. Its throughput, like its progress, is in no state."""
    if "total_steps" in row:
        row[_FACTORY_STEP] = f"{row[_FACTORY_STEP]}/{row.pop('total_steps') or 0}"
    return {_FACTORY_KEYS.get(name, name): value for name, value in row.items() if name != "throughput"}


def read(file: Place, hints: Hints) -> list[Training]:
    builder = SheetBuilder(file)
    damaged: list[int] = []
    descriptions = rounded = 0
    for at, row in _objects(file, damaged):
        if "log_history" in row:  # ms-swift's closing report
            continue
        elapsed_ms = clock_ms(row["elapsed_time"]) if "elapsed_time" in row else NO_TIME
        has_progress = "remaining_time" in row or _SWIFT_STEP in row or (_FACTORY_STEP in row and "total_steps" in row)
        values = {}
        texts = {}
        for name, inner in (_with_state_keys(row) if _FACTORY_STEP in row else row).items():
            if type(inner) is float and name != "percentage":
                values[name] = inner
            elif not (has_progress and name in _PROGRESS):
                for path, value in leaves((name,), inner):
                    if (point := number(value)) is not None:
                        values["/".join(path)] = point
                        rounded += is_rounded(value, point)
                    elif value is not None:
                        texts["/".join(path)] = value
        if values or step_name(texts, hints.step_key):
            builder.add(at, values, texts, elapsed_ms)
        else:  # such as ms-swift's line about the model
            descriptions += 1
    notes = lines_left_out(damaged, "in whole or in part, as not valid JSON")
    text = f"{counted(descriptions, 'line')} without a step or a number left out; --files copies the log"
    notes += Note.remark("not_rows", text, descriptions) + integers_rounded(rounded, is_in_file=True)
    return trainings_of(builder.sheet(is_json=True), file, hints, notes)
