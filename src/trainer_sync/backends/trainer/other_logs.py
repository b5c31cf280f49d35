"""Notices another training's log in a run's folder. It looks only at a file's ends, since a push must stay quick."""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ...errors import PermanentError
from ...model import Floats, Note, Run
from ...storage import Place, as_text
from ..log.names import TABLES

_GLANCE_BYTES = 2**16
_SAMPLES = 6
_DECIMAL = re.compile(r"-?\d{1,9}\.(\d{1,20})")
_PRINTED_LOSS = re.compile(r"""loss['"]: ?['"]?(-?\d+\.\d+)['",}]""")
_AXIS = re.compile(r"step|epoch|iter", re.IGNORECASE)


def _in_table(text: str) -> list[str]:
    lines = text.splitlines()[:100]
    header, *rows = csv.reader(lines, delimiter=max(",\t;", key=lines[0].count))
    columns = [at for at, name in enumerate(header) if "loss" in name.lower()]
    if not any(map(_AXIS.search, header)):
        return []
    return [row[at].strip() for row in rows for at in columns if at < len(row)]


def _first_losses(file: Place) -> list[str]:
    """As they are written."""
    text = as_text(file.read_range(0, _GLANCE_BYTES))
    if file.name.lower().endswith(TABLES):
        found = _in_table(text) if text.strip() else []
    elif not (found := _PRINTED_LOSS.findall(text)) and (size := file.stat().size) > _GLANCE_BYTES:
        found = _PRINTED_LOSS.findall(as_text(file.read_range(size - _GLANCE_BYTES, _GLANCE_BYTES)))
    return list(filter(_DECIMAL.fullmatch, dict.fromkeys(found)))[:_SAMPLES]


def _is_among(written: str, losses: Floats) -> bool:
    # The Trainer itself may have rounded to four places.
    places = min(len(written.partition(".")[2]), 4)
    return bool((np.abs(losses - float(written)) <= 0.51 * 10.0**-places).any())


def other_trainings(files: Iterable[Place], run: Run) -> list[Note]:
    """A warning for each of these logs whose losses are mostly not the run's."""
    curves = [series.values for name, series in run.history.series.items() if "loss" in name]
    notes: list[Note] = []
    for file in files if curves else ():
        # The console of a job that has not ended may be that of its resume.
        is_unsure = run.status != "finished" and not file.name.lower().endswith((*TABLES, ".jsonl"))
        if is_unsure or file.name.lower().endswith((".md", ".gz")):
            continue
        with suppress(OSError, PermanentError, csv.Error):  # a push with --files reports it
            written = _first_losses(file)
            losses = np.concatenate([*curves, list(run.scores.values())])
            if len(written) > 1 and 2 * sum(_is_among(each, losses) for each in written) < len(written):
                text = f"{file} is left out, since its losses are not this run's. To keep it as a run, push it alone"
                notes.append(Note.of("not_this_run", "warning", text, facts={"file": str(file)}))
    return notes
