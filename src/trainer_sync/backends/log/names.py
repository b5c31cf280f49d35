"""What the name of a file says about it."""

import re
from contextlib import suppress

from ...storage import Listing, Place

TABLES = (".csv", ".tsv")
_CONSOLES = (".log", ".out", ".err")
_STREAMS = ((".out", ".err"), ("stdout", "stderr"), (".o", ".e"))
"""As SLURM, torchrun and PBS name the two."""
_USUAL = ("trainer_log", "logging", "running_log", "metrics", "results", "readme", "output", "stdout")
_USUAL_OF_FRAMEWORKS = ("result", "progress", "scalars")
_JSON_LOG = re.compile(r"^(result|\d{8}_\d{6})\.json|metrics|scalars|(?<![a-z])logs?(?![a-z])|history|progress|stats")
_OTHER_TEXT = re.compile(r"\.|vocab|merges|requirements|constraints|licen[cs]e|readme|cmakelists", re.IGNORECASE)
LOG_FOLDERS = ("log", "logs")
_NEVER = ("debug-internal.log", "debug-core.log")
"""W&B's. Its `debug.log` has no rows, and axolotl's is a copy of the console."""


def suffix(name: str) -> str:
    """Without `.gz`, and without the number of a rotated log."""
    found = re.search(r"(\.[a-z]+)(\.\d+)?(\.gz)?$", name.lower())
    return found[1] if found else ""


def may_be_log(name: str) -> bool:
    """Whether a file in a tree is worth a glance."""
    if is_named_like_log(name):
        return True
    if suffix(name) == ".json":
        return bool(_JSON_LOG.search(name)) and name != "log_history.json"
    return suffix(name) == ".txt" and not _OTHER_TEXT.match(name)


def is_named_like_log(name: str) -> bool:
    """Data sets come as text files too."""
    if name.startswith(".") or name in _NEVER:
        return False
    texts = suffix(name) == ".txt" and re.search(r"log|out|console|err", name.lower())
    jobs = re.search(r"\.[oe]\d+(\.gz)?$|^std(out|err)$|^screenlog\.\d+$|^typescript$", name)
    return suffix(name) in (*TABLES, *_CONSOLES, ".jsonl", ".ipynb") or name == "README.md" or bool(texts or jobs)


def logs_of_run(found: Listing) -> list[Place]:
    """The files of a run's folder that may be its logs."""
    files = list(found.files.values())
    for name in sorted(found.folders.keys() & LOG_FOLDERS):
        with suppress(OSError):
            files += found.folders[name].listing().files.values()
    return [file for file in files if is_named_like_log(file.name)]


def run_name(file: Place, folders: tuple[str, ...]) -> str:
    """`folders` leads from the searched folder to the file. A name that every such log has says nothing."""
    stem = file.name.removesuffix(".gz")
    stem = stem.rpartition(".")[0] if suffix(stem) and not stem[-1].isdigit() else stem
    if folders[-1:] == ("vis_data",) or (not folders and file.parent.name == "vis_data"):  # MMEngine's
        return "/".join(folders[:-1]) or file.parent.parent.name or stem
    if stem.lower() in (*_USUAL, *_USUAL_OF_FRAMEWORKS):
        return "/".join(folders) or file.parent.name or stem
    return "/".join((*folders, stem))


def _sibling(file: Place, ours: int) -> Place | None:
    for pair in _STREAMS:
        head, found, tail = file.name.rpartition(pair[ours])
        if found and re.fullmatch(r"\d*(\.log|\.txt)?(\.gz)?", tail):
            plain = head + pair[1 - ours] + tail.removesuffix(".gz")
            return next((other for name in (plain, plain + ".gz") if (other := file.parent / name).is_file()), None)
    return None


def stderr_of(file: Place) -> Place | None:
    return _sibling(file, 0)


def stdout_of(file: Place) -> Place | None:
    return _sibling(file, 1)
