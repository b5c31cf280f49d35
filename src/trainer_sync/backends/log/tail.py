"""The end of a growing log, read as a log of its own, so that following it does not cost all that came before."""

import tempfile
from dataclasses import replace

from ...model import Run
from ...storage import place
from .formats import Log, opened
from .names import stderr_of
from .runs import as_runs
from .training import Hints

_LOOK_BACK = (2**12, 2**15, 2**18, 2**21)
_MOST_BYTES = 2**24


def tail(log: Log, hints: Hints, size: int, step: int) -> Run | None:
    """The rows that came after the first `size` bytes, and enough before those to reach back past `step`.

    None unless every one of them is read without a remark. With bars in another file, only counting from the start
    pairs them with the rows.
    """
    file = log.file
    hints = replace(hints, is_tail=True)
    if log.format in ("notebook", "card") or file.name.endswith(".gz") or stderr_of(file):
        return None
    if hints.steps_per_epoch or log.preset.evaluations_lack:  # these steps are counted from the first epoch
        return None
    with tempfile.TemporaryDirectory() as folder:
        part = log._replace(file=place(folder) / file.name)
        header = b"".join(file.read_range(0, 2**16).splitlines(keepends=True)[:1]) if log.format == "table" else b""
        for look_back in _LOOK_BACK:
            if look_back >= size:
                break
            content = file.read_range(size - look_back, _MOST_BYTES)
            if len(content) == _MOST_BYTES:
                break
            part.file.write(header + content.partition(b"\n")[2])
            first, *others = opened(part, hints)(hints)
            if not (others or first.notes or first.texts) and len(first.history) and first.history.steps[0] < step:
                [run] = as_runs(log, [first], file.name)
                return run.replace(
                    tags={name: value for name, value in run.tags.items() if name.startswith("trainer.")}
                )
    return None
