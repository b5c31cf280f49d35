"""A run's files: those that `--files` copies, and the one that keeps its lists and text."""

import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..contract import Exporter, Item, Limits, Source
from ..errors import PermanentError, TemporaryError, explain
from ..model import Text, counted, listed

TEXTS = "trainer-sync/texts.jsonl"


def _safe(path: str) -> bool:
    parts = re.split(r"[/\\]", path)
    return not ({"", ".", ".."} & set(parts) or re.match(r"\w:", path) or "\0" in path)


def files_to_copy(
    source: Source, item: Item, limits: Limits, held: Mapping[str, int], notes: list[str]
) -> dict[str, int]:
    """The source's files that the destination lacks, or has with another size."""
    files = {path: size for path, size in source.files(item, notes).items() if path != TEXTS}
    reserved = [path for path in files if re.fullmatch(limits.refused_files, path)] if limits.refused_files else []
    for reason, refused in (
        ("the path leads outside the run", [path for path in files if not _safe(path)]),
        ("it is a link that leads nowhere", [path for path, size in files.items() if size < 0]),
        ("it holds hub_token in clear text", [path for path in files if path.endswith("training_args.bin")]),
        ("the destination reserves the name", reserved),
    ):
        if refused:
            notes.append(f"{counted(len(refused), 'file')} not copied, since {reason}: {listed(refused)}")
        files = {path: size for path, size in files.items() if path not in refused}
    return {path: size for path, size in files.items() if held.get(path) != size}


def copy_files(source: Source, item: Item, exporter: Exporter, run_id: str, paths: Iterable[str]) -> dict[str, str]:
    """Returns the cause for each file that was refused. One such file does not keep the others back."""
    sizes, refused = {}, {}
    for path in paths:
        try:
            with tempfile.TemporaryDirectory() as folder:
                local = source.download(item, path, Path(folder))
                size = local.stat().st_size
                exporter.upload(run_id, path, local)
            sizes[path] = size
        except Exception as error:
            if isinstance(failure := explain(error, exporter.location), TemporaryError):
                raise
            refused[path] = str(failure)
    _confirm(exporter, run_id, sizes)
    return refused


def _confirm(exporter: Exporter, run_id: str, sizes: Mapping[str, int]) -> None:
    held = exporter.files(run_id)
    # A log that is still being written may have grown on its way.
    if lost := [path for path, size in sizes.items() if held.get(path, -1) < size]:
        raise TemporaryError(f"{exporter.location} accepted {listed(lost)} but does not list it. Push again.")


def upload_texts(exporter: Exporter, run_id: str, texts: list[Text], notes: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        local = Path(folder, "texts.jsonl")
        local.write_bytes("".join(json.dumps(text._asdict()) + "\n" for text in texts).encode())
        exporter.upload(run_id, TEXTS, local)
        try:
            _confirm(exporter, run_id, {TEXTS: local.stat().st_size})
        except PermanentError as error:
            notes.append(f"{TEXTS} was sent, but the destination does not list files: {error}")


def download_texts(source: Source, item: Item) -> list[Text]:
    with tempfile.TemporaryDirectory() as folder, source.download(item, TEXTS, Path(folder)).open("rb") as lines:
        return [Text(**json.loads(line)) for line in lines]
