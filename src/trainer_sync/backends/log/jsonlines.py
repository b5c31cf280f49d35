"""JSON lines with a step: LLaMA-Factory's `trainer_log.jsonl`, ms-swift's `logging.jsonl`, and any other."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic_core import from_json

from ...errors import PermanentError
from ...model import Note, counted
from ...storage import Place
from ...toolkit.readers import LAST_MOMENT, integers_rounded, is_rounded, leaves, number
from .attempts import attempts_in, stitch
from .text import blocks, document
from .training import (
    NO_TIME,
    Hints,
    Rows,
    Training,
    are_trainer_keys,
    clock_ms,
    lines_left_out,
    no_axis,
    step_name,
    whole,
)

WRAPPERS_STEPS = _FACTORY_STEP, _SWIFT_STEP = "current_steps", "global_step/max_steps"
_FACTORY_KEYS = {"lr": "learning_rate", "accuracy": "rewards/accuracies", "total_tokens": "num_input_tokens_seen"}
"""LLaMA-Factory's names for what the state calls otherwise."""
_PROGRESS = ("percentage", "elapsed_time", "remaining_time")
_DATES = ("_timestamp", "timestamp", "wall_time")
_ARRAY = re.compile(rb"\s*\[\s*(\{[^{}]*\})")


def _object(line: bytes) -> dict[str, Any] | None:
    try:
        row = from_json(line, cache_strings="keys")
    except ValueError:
        return None
    return row if isinstance(row, dict) else None


def _objects(file: Place, damaged: list[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    at = 0
    for block in blocks(file):
        if not at and _ARRAY.match(block):  # the lines, gathered into one list
            try:
                rows = from_json(document(file))
            except ValueError as error:
                raise PermanentError(f"{file} is neither JSON lines nor a JSON list: {error}.") from error
            damaged += [at for at, row in enumerate(rows, 1) if not isinstance(row, dict)]
            yield from ((at, row) for at, row in enumerate(rows, 1) if isinstance(row, dict))
            return
        for line in block.splitlines():
            at += 1
            if (row := _object(line)) is None and line.strip():
                damaged.append(at)
                # A crash cut a line short, and the restart went on in it. The row that it wrote begins like any other.
                opening = re.match(rb'\s*(\{"[^"]*)', line)
                row = _object(line[line.rfind(opening[1] if opening else b"{") :])
            if row is not None:
                yield at, row


def first_row(head: bytes) -> dict[str, Any] | None:
    """The first row with a step, if the text is such rows. A state can have a row on a line of its own too."""
    if (array := _ARRAY.match(head)) and any(f'"{key}"'.encode() in array[0] for key in WRAPPERS_STEPS):
        return _object(array[1])
    lines = head.lstrip().splitlines()[:50] if head.lstrip().startswith(b"{") else []
    if not lines or (_object(lines[0]) is None and b'"log_history"' in head):
        return None
    rows = (row for line in lines if (row := _object(line)) and "log_history" not in row)
    return next((row for row in rows if step_name(row, None)), None)


def _step(row: dict[str, Any], key: str) -> tuple[int | None, int]:
    """The step, and `max_steps` or 0."""
    step, length = row[key], row.pop("total_steps", None) if key == _FACTORY_STEP else None
    if key == _SWIFT_STEP:
        step, _, length = str(step).partition("/")
    return step if type(step) is int and abs(step) < 2**63 else whole(number(step)), whole(number(length)) or 0


def _time(row: dict[str, Any]) -> int:
    for key in _DATES:
        if 1e9 < (seconds := number(row.get(key)) or 0) < LAST_MOMENT:
            del row[key]
            return round(seconds * 1000)
    return clock_ms(row["elapsed_time"]) if "elapsed_time" in row else NO_TIME


def _axis(file: Place, hints: Hints) -> str | None:
    """One key for the whole file: a row with only an epoch must not land among the steps."""
    keys: dict[str, None] = {}
    for at, row in _objects(file, []):
        keys |= dict.fromkeys(row)
        if at > 1000 and step_name(keys, hints.step_key):
            break
    return step_name(keys, hints.step_key)


def read(file: Place, hints: Hints) -> list[Training]:
    if (key := _axis(file, hints)) is None:
        return stitch([], no_axis("no row has a step or an epoch. Name the key that counts with --step-key"), file)
    rows = Rows(file)
    lengths = {}
    damaged: list[int] = []
    stepless = []
    descriptions = rounded = 0
    for at, row in _objects(file, damaged):
        if "log_history" in row:  # ms-swift's closing report
            continue
        step, length = _step(row, key) if key in row else (None, 0)
        if step is None:
            if key in row or any(number(value) is not None for _, value in leaves((), row)):
                stepless.append(at)
            else:  # such as ms-swift's line about the model
                descriptions += 1
            continue
        time = _time(row)
        if key != hints.step_key:
            del row[key]
        if key == _FACTORY_STEP:  # its throughput, like its progress, is in no state
            row = {_FACTORY_KEYS.get(name, name): value for name, value in row.items() if name != "throughput"}
        values, texts = {}, {}
        for name, inner in row.items():
            if type(inner) is float and name != "percentage":
                values[name] = inner
            elif not (name in _PROGRESS and (length or "remaining_time" in row)):
                for path, value in leaves((name,), inner):
                    if (point := number(value)) is not None:
                        values["/".join(path)] = point
                        rounded += is_rounded(value, point)
                    elif value is not None:
                        texts["/".join(path)] = value
        if values.keys() - {"epoch", "num_input_tokens_seen", key}:
            rows.add(step, values, time)
        if texts:
            rows.add_texts(step, texts)
        if length:
            lengths[time, step] = length
    notes = lines_left_out(damaged, "in whole or in part, as not valid JSON")
    notes += lines_left_out(stepless, f"for want of a whole number as {key}")
    said = f"{counted(descriptions, 'line')} without a step or a number left out; --files copies the log"
    notes += Note.remark("not_rows", said, descriptions) + integers_rounded(rounded, is_in_file=True)
    trainer = key in WRAPPERS_STEPS or (key.lower() != "epoch" and are_trainer_keys(rows.keys))
    history = rows.trainer_history() if trainer else rows.history()
    # ms-swift rounds to 8 places.
    rounds = trainer and key.startswith("global_step")
    short = [
        name
        for name, (_, values) in history.series.items()
        if rounds and np.allclose(values, values.round(8), 1e-15, 0, True)
    ]
    attempts = []
    whole_log = Training(history, trainer, formats=dict.fromkeys(short, ".8f"))
    for part in attempts_in(whole_log, file, rows.named_texts(trainer)):
        length = len(part.history) and lengths.get((int(part.history.times_ms[-1]), part.history.last_step), 0)
        attempts.append(replace(part, lengths=(length,) if length else ()))
    return stitch(attempts, notes, file)
