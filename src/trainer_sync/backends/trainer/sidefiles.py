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


def tolerant(reader: Callable[[Place], dict[str, Any]], file: Place, notes: list[Note]) -> dict[str, Any] | None:
    try:
        return reader(file)
    except (PermanentError, OSError) as error:
        notes += unreadable(file, error, of="scores" if file.name.endswith("_results.json") else "params")
        return None


def first_readable(name: str, folders: Sequence[Files], notes: list[Note]) -> dict[str, Any]:
    """The content of the first whole file of that name. Only the first damaged one is noted."""
    reader = read_arguments if name.endswith(".bin") else json_object
    problems: list[Note] = []
    contents = (tolerant(reader, files[name], problems) for files in folders if name in files)
    content = next((found for found in contents if found is not None), {})
    notes += problems[:1]
    return content


def combine_params(
    settings: dict[str, Any], model: dict[str, Any], adapter: dict[str, Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    """As the live callbacks do it: the arguments go over the model's config."""
    adapter = {name: in_one_order(name, value) for name, value in adapter.items()}
    return settings | model | ({"peft_config": {"default": adapter}} if adapter else {}) | arguments


def run_name(arguments: dict[str, Any], settings: dict[str, Any], folder: str) -> str:
    """The trials of a search all have the same `run_name`, so theirs is followed by their folder's."""
    chosen = chosen_name(arguments)
    return f"{chosen}/{folder.rpartition('/')[2]}" if chosen and settings.get("trial_params") else chosen or folder
