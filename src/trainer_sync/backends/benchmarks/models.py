"""Which training and which step a file's results are of. No field says: only the model's path and the file's place."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...errors import PermanentError
from ...model.evaluation import Model
from ...storage import Place, place
from ..trainer.detect import state_in

_STEP = r"(?:checkpoint-|ckpt[-_]|(?:global[-_])?step[-_]?|iter[-_])(\d{1,15})"
# It must be a whole part of a path: `llama-step-1431k` is a name. Ray's `checkpoint_000003` counts saves.
_CHECKPOINT = re.compile(rf"{_STEP}(?:[-_](?:merged|hf))?")
_STAGE = re.compile(r"(step|iter|ckpt)[-_]?[1-9](?!\d).*")
"""A stage of a recipe, a round, a count of saves, or a model's name such as `org/step3`."""
_REVISION = re.compile(rf"(.*?)[-_]?(?<![a-z]){_STEP}(?:[-_]tokens\w+)?")
_IN_NAME = re.compile(rf"(?<![a-z]){_STEP}(?![a-z\d])")
_INSIDE = ("actor", "huggingface", "hf", "hf_model", "merged", "model", "adapter", "adapter_model", "lora_adapter")
_EXPORT = re.compile(r"((checkpoint|model)[-_])?(final|best|last|latest|merged)([-_](model|checkpoint|ckpt|merged))?")
_NAMELESS = re.compile(r"|\.|(tmp|temp|merged|hf|local|default)?[-_]?(model|ckpt|checkpoint|merged|weights)?|tmp\w{8}")
"""What a mount, a server or a scratch folder is called, whichever model it has."""
_MOST_LEVELS = 12


def _parts(path: str) -> list[str]:
    return posixpath.normpath(path.replace("\\", "/")).split("/")


def _step_in(folder: str) -> int | None:
    match = _CHECKPOINT.fullmatch(folder)
    return int(match[1]) if match and not _STAGE.fullmatch(folder) else None


def _split(path: str) -> tuple[str, int | None]:
    """The training's path, and the step of the checkpoint that the path leads to."""
    parts = _parts(path)
    end = len(parts)
    while end > 1 and parts[end - 1] in _INSIDE:
        end -= 1
    if (step := _step_in(parts[end - 1])) is not None:
        return "/".join(parts[: end - 1]), step
    return "/".join(parts), None


def step_of(path: str) -> int | None:
    return _split(path)[1]


def _above(file: Place) -> Iterator[Place]:
    for _ in range(_MOST_LEVELS):
        if not file.parent.name:
            return
        file = file.parent
        yield file


def _is_job(folder: Place) -> bool:
    listing = folder.listing()
    checkpoints = (child for name, child in listing.folders.items() if name.startswith("checkpoint"))
    return state_in(listing) is not None or any(state_in(checkpoint.listing()) for checkpoint in checkpoints)


def _located(model: Model, file: Place) -> Model:
    """The model with the folders that its path may mean. A relative path was typed in some folder above the file."""
    path = model.path or ""
    if "://" in path or path.startswith("~"):  # a file's content must not make us contact anything
        return model
    if path.startswith("/") or path[1:2] == ":":
        candidates = [place(path)] if file.local else []
    else:
        candidates = [folder / path if path else folder for folder in _above(file)]
    folders = []
    for folder in candidates:
        with suppress(OSError, PermanentError, ValueError):
            if folder.is_dir():
                folders.append(folder.resolved)
                if _is_job(folder):
                    return replace(model, folders=tuple(folders), is_located=True)
    return replace(model, folders=tuple(folders))


def _step_of_place(file: Place) -> int | None:
    """The step of the checkpoint that the file lies in, or that it or a folder near it is named after."""
    for folder in list(_above(file))[:5]:
        if (step := _step_in(folder.name)) is not None:
            return step
    match = _IN_NAME.search(file.name)
    return _step_in(match[0]) if match else None


def _without_step(path: str, file: Place) -> Model:
    """A job may itself be called `best`, so the folder above decides."""
    above, _, last = path.rpartition("/")
    whole = _located(Model(path=path), file)
    if _EXPORT.fullmatch(last):
        export = _located(Model(path=above, export=last), file) if above else Model(export=last)
        if export.is_located or not whole.is_located:
            return export
    return whole


def identify(name: str | None, revision: str | None, step: int | None, file: Place, *, has_commit: bool) -> Model:
    """`step` is one that a table gives. What a file names counts before where it lies."""
    path, named_step = _split(name or "")
    if has_commit and name and name.count("/") < 2:  # all of it is a repository's name
        path = name
        named_step = None
    if revision and (match := _REVISION.fullmatch(revision)):
        # A second stage counts its steps anew.
        return Model(path=f"{path}@{match[1]}" if match[1] else path, step=int(match[2]), is_published=True)
    step = named_step if step is None else step
    if revision not in (None, "main"):
        return Model(path=f"{path}@{revision}", step=step, is_published=True)
    if has_commit:
        return Model(path=path, step=step, is_published=True)
    if step is not None:
        return Model(step=step) if path in ("", ".") else _located(Model(path=path, step=step), file)

    last = path.rpartition("/")[2]
    step = _step_of_place(file)
    model = Model() if path == "." else _without_step(path, file)
    is_nameless = _NAMELESS.fullmatch(last) and not model.is_located
    if step is not None and (is_nameless or re.search(rf"\D0*{step}$", last)):
        return Model(step=step)
    return model


def home_of(file: Place, name: str | None, model: Model) -> str:
    """The folder that all results of the model's training lie below: without those that are named after a step."""
    parts = file.parent.resolved.replace("\\", "/").split("/")
    if model.step is None:
        return "/".join(parts)
    tail = (name or "").strip("/").split("/")
    if name and parts[-len(tail) :] == tail:  # as lighteval repeats the path
        return "/".join(parts[: -len(tail)])
    for at in range(max(len(parts) - 5, 1), len(parts)):
        if re.search(rf"(^|step[-_]?|checkpoint-|ckpt[-_]?|iter[-_]?)0*{model.step}(?!\d)", parts[at]):
            return "/".join(parts[:at])
    return "/".join(parts)


def saved_at(model: Model) -> float | None:
    """When the checkpoint's state was written, if it is still on this machine. For a final model, the last one's."""
    if not model.is_located or "://" in model.folders[-1]:
        return None
    job = place(model.folders[-1])
    try:
        if model.step is None:
            folders = [
                job,
                *(folder for name, folder in job.listing().folders.items() if name.startswith("checkpoint-")),
            ]
        else:
            folders = [job / f"checkpoint-{model.step}"]
        states = (state_in(folder.listing()) for folder in folders)
        return max((state.stat().mtime or 0 for state in states if state), default=None)
    except (OSError, PermanentError):
        return None
