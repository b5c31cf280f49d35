"""Reads a log that a test has written."""

import trainer_sync
from tests.consoles import put


def curves(run):
    return {
        name: list(zip(*(each.tolist() for each in run.history.curve(name)), strict=True)) for name in run.history.names
    }


def only(path, content, **options):
    (run,) = trainer_sync.read(put(path, content), **options)
    return run


def losses(run):
    """How many things are left out, by the note's kind."""
    return {note.kind: note.entry.count for note in run.notes if note.entry}
