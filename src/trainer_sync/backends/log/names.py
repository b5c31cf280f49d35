"""What the name of a file says about it."""

import re
from collections.abc import Iterable
from contextlib import suppress

from ...patterns import lazy_pattern
from ...storage import Listing, Place

TABLES = (".csv", ".tsv")
_CONSOLES = (".log", ".out", ".err")
_STREAMS = ((".out", ".err"), ("stdout", "stderr"), (".o", ".e"))
"""As SLURM, torchrun and PBS name the two."""
_USUAL = ("trainer_log", "logging", "running_log", "metrics", "results", "readme", "output", "stdout")
_USUAL_OF_FRAMEWORKS = ("result", "progress", "scalars")
_JSON_LOG = lazy_pattern(r"^(result|\d{8}_\d{6})\.json|metrics|scalars|(?<![a-z])logs?(?![a-z])|history|progress|stats")
_OTHER_TEXT = lazy_pattern(r"\.|vocab|merges|requirements|constraints|licen[cs]e|readme|cmakelists", re.IGNORECASE)
LOG_FOLDERS = ("log", "logs")
_NEVER = ("debug-internal.log", "debug-core.log")
"""W&B's. Its `debug.log` has no rows, and axolotl's is a copy of the console."""


def suffix(name: str) -> str:
    """Without `.gz`, and without the number of a rotated log."""
    match = re.search(r"(\.[a-z]+)(\.\d+)?(\.gz)?$", name.lower())
    return match[1] if match else ""


def may_be_log(name: str) -> bool:
    """Whether a file in a tree is worth a glance."""
    if is_named_like_log(name):
        return True
    if suffix(name) == ".json":
        return bool(_JSON_LOG.search(name)) and name != "log_history.json"
    return suffix(name) == ".txt" and not _OTHER_TEXT.match(name)


def is_named_like_log(name: str) -> bool:
    """Stricter than `may_be_log`, since data sets come as text files too."""
    if name.startswith(".") or name in _NEVER:
        return False
    texts = suffix(name) == ".txt" and re.search(r"log|out|console|err", name.lower())
    jobs = re.search(r"\.[oe]\d+(\.gz)?$|^std(out|err)$|^screenlog\.\d+$|^typescript$", name)
    return suffix(name) in (*TABLES, *_CONSOLES, ".jsonl", ".ipynb") or name == "README.md" or bool(texts or jobs)


def logs_of_run(listing: Listing) -> list[Place]:
    """The files of a run's folder that may be its logs."""
    files = list(listing.files.values())
    for name in sorted(listing.folders.keys() & LOG_FOLDERS):
        with suppress(OSError):
            files += listing.folders[name].listing().files.values()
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


def _other_stream(file: Place, markers: Iterable[tuple[str, str]]) -> Place | None:
    """The file next to `file` whose name has a pair's second marker in place of its first."""
    for own_marker, other_marker in markers:
        head, marker, tail = file.name.rpartition(own_marker)
        if marker and re.fullmatch(r"\d*(\.log|\.txt)?(\.gz)?", tail):
            plain = head + other_marker + tail.removesuffix(".gz")
            candidates = (file.parent / plain, file.parent / f"{plain}.gz")
            return next((other for other in candidates if other.is_file()), None)
    return None


def stderr_of(file: Place) -> Place | None:
    return _other_stream(file, _STREAMS)


def stdout_of(file: Place) -> Place | None:
    return _other_stream(file, [(stderr, stdout) for stdout, stderr in _STREAMS])
