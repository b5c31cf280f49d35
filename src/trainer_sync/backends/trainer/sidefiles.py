"""The files of hyper-parameters beside a state. A damaged one costs only its own content."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...errors import PermanentError
from ...model import Note
from ...storage import Place
from ...toolkit.arguments import in_one_order
from ...toolkit.conventions import chosen_name
from ...toolkit.readers import unreadable
from .jsonfile import MAX_SIDE_FILE_BYTES, read_json
from .pickles import read_arguments

Files = Mapping[str, Place]


def json_object(file: Place) -> dict[str, Any]:
    content = read_json(file, MAX_SIDE_FILE_BYTES)
    if not isinstance(content, dict):
        raise PermanentError(f"{file} is not a JSON object.")
    return content


def read_or_note(reader: Callable[[Place], dict[str, Any]], file: Place, notes: list[Note]) -> dict[str, Any] | None:
    """The file's content, or None and a note if the file cannot be read."""
    try:
        return reader(file)
    except (PermanentError, OSError) as error:
        notes += unreadable(file, error, of="scores" if file.name.endswith("_results.json") else "params")
        return None


def first_readable(name: str, folders: Sequence[Files], notes: list[Note]) -> dict[str, Any]:
    """The content of the first whole file of that name, or an empty dict. Only the first damaged one is noted."""
    reader = read_arguments if name.endswith(".bin") else json_object
    problems: list[Note] = []
    content = None
    for files in folders:
        if name in files and (content := read_or_note(reader, files[name], problems)) is not None:
            break
    notes += problems[:1]
    return content or {}


def combine_params(
    settings: dict[str, Any], model: dict[str, Any], adapter: dict[str, Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    """As the live callbacks do it: the arguments go over the model's config."""
    params = settings | model
    if adapter:
        params["peft_config"] = {"default": {name: in_one_order(name, value) for name, value in adapter.items()}}
    return params | arguments


def run_name(arguments: dict[str, Any], settings: dict[str, Any], folder: str) -> str:
    """The `run_name` that the user chose, or else the folder's name."""
    chosen = chosen_name(arguments)
    if chosen and settings.get("trial_params"):  # the trials of a search all have the same one
        return f"{chosen}/{folder.rpartition('/')[2]}"
    return chosen or folder
