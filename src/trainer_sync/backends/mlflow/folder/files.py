"""The small files of an `mlruns/` folder: descriptions, params and tags."""

from typing import Any

import yaml

from ....errors import PermanentError, explain
from ....storage import Place, as_text
from ....toolkit.readers import refuse_lfs_pointer


def is_run(name: str, folder: Place) -> bool:
    return len(name) == 32 and (folder / "metrics").is_dir()


def text_of(file: Place) -> str:
    data = file.read(2**31)
    refuse_lfs_pointer(data, file)
    return as_text(data)


def yaml_in(folder: Place) -> dict[str, Any]:
    """The folder's meta.yaml. Empty for a folder that has none, or whose description a crash has left unfinished."""
    try:
        # BaseLoader leaves every value text: an id such as 12e34 is no number.
        document = yaml.load(text_of(folder / "meta.yaml"), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (OSError, yaml.YAMLError):
        return {}
    return document if isinstance(document, dict) else {}


def meta_in(folder: Place) -> dict[str, str]:
    """The values of the folder's meta.yaml that are plain text."""
    return {key: value for key, value in yaml_in(folder).items() if isinstance(value, str)}


def entries(folder: Place) -> dict[str, str]:
    """The text of each file below the folder, by its path. Params and metrics are kept so."""
    return {name: text_of(file) for name, file in folder.files().items()}


def tags_and_problem_in(folder: Place) -> tuple[dict[str, str], str | None]:
    """The tags, and why one of them cannot be read, if so. That one is empty."""
    tags = {}
    problem = None
    try:
        for name, file in (folder / "tags").files().items():
            try:
                tags[name] = text_of(file)
            except (OSError, PermanentError) as error:
                tags[name] = ""
                problem = str(explain(error, str(file)))
    except OSError as error:
        problem = str(explain(error, str(folder)))
    return tags, problem


def tags_in(folder: Place) -> dict[str, str]:
    """For an experiment or a model, which is of use without a tag that cannot be read."""
    tags, _ = tags_and_problem_in(folder)
    return tags
