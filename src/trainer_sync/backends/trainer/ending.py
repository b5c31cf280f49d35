"""Whether a job went on to its end after the newest state that is left of it.

Without `save_state()` only checkpoints have a state, and the last of those may have been deleted, or never been due.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...errors import PermanentError
from ...model import Note
from ...patterns import lazy_pattern
from ...storage import Place
from ...toolkit.arguments import without_paths
from ...toolkit.readers import number
from .layout import RunFolder
from .lineages import Lineage
from .sidefiles import first_readable
from .state import State

_MODEL = lazy_pattern(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)")
_LEAST_PAUSE_SECONDS = 5


def _mtimes(files: Iterable[Place]) -> list[float]:
    return [time for file in files if (time := file.stat().mtime)]


def _is_of_the_same_job(folder: RunFolder, lineage: Lineage) -> bool:
    """A later job in the folder may have saved no checkpoint, and left the earlier job's."""
    root, own = (
        without_paths(first_readable("training_args.bin", [files], []))
        for files in (folder.files, lineage.newest.snapshot.files)
    )
    return all(repr(root[name]) == repr(own[name]) for name in root.keys() & own.keys() if not name.startswith("_"))


def _leaves_no_later_checkpoint(state: State, arguments: dict[str, Any]) -> bool:
    is_best = str(state.fields.get("best_model_checkpoint")).endswith(f"checkpoint-{state.step}")
    strategy = arguments.get("save_strategy")
    interval = number(state.fields.get("save_steps")) or 0
    if strategy == "best" or (is_best and arguments.get("save_total_limit") == 1):
        return True
    return strategy == "steps" and 0 < state.max_steps < state.step + interval


def _closing_results(folder: RunFolder, state: State) -> list[Place]:
    """`train_results.json`, if it may be this job's. Only a job that has ended can have written it."""
    results = first_readable("train_results.json", [folder.files], [])
    epoch = number(results.get("epoch"))
    reached = number(state.fields.get("epoch"))
    is_earlier = epoch is not None and reached is not None and epoch < reached - 0.01
    return [folder.files["train_results.json"]] if "train_runtime" in results and not is_earlier else []


def saved_weights(folder: RunFolder) -> list[Place]:
    """The model's files at the folder's top, if the Trainer has saved its arguments with them."""
    if "training_args.bin" not in folder.files:
        return []
    return [file for name, file in folder.place.listing().files.items() if _MODEL.fullmatch(name)]


def _saved_model(folder: RunFolder, state: State, arguments: dict[str, Any]) -> list[Place]:
    """The final model's files. A script may save a model on an error too, so only if no later checkpoint was due."""
    weights = saved_weights(folder) if _leaves_no_later_checkpoint(state, arguments) else []
    return [*weights, folder.files["training_args.bin"]] if weights else []


def _sign_of_end(folder: RunFolder, lineage: Lineage, arguments: dict[str, Any]) -> tuple[Place, bool] | None:
    """A file from after the checkpoint, and whether it is so much later that training must have gone on in between."""
    saved = _mtimes(lineage.newest.snapshot.state.parent.listing().files.values())
    if not saved:
        return None
    # Some scripts save the model with each checkpoint, and copying a folder takes about as long for each as that did.
    pause = _LEAST_PAUSE_SECONDS + (len(folder.snapshots) + 2) * (max(saved) - min(saved))
    signs = (_closing_results(folder, lineage.state), _saved_model(folder, lineage.state, arguments))
    delays = [(min(times) - max(saved), files[0]) for files in signs if (times := _mtimes(files))]
    if not delays:
        return None
    delay, file = max(delays, key=lambda pair: pair[0])
    return (file, delay > pause) if delay > 0 and _is_of_the_same_job(folder, lineage) else None


def ends_later(folder: RunFolder, lineage: Lineage, arguments: dict[str, Any], notes: list[Note]) -> bool:
    """Whether the job of the folder's latest history surely went on to its end after that history's last state."""
    state = lineage.state
    if state.status == "finished" or folder.named_directly or not lineage.newest.snapshot.checkpoint:
        return False
    sign = None
    with suppress(OSError, PermanentError):  # the Trainer has just rotated the checkpoint out
        sign = _sign_of_end(folder, lineage, arguments)
    if not sign:
        return False
    file, is_sure = sign
    ended = f"has ended, as {file.name} shows" if is_sure else f"may have ended, since {file.name} is newer"
    text = (
        f"the job {ended}, but the newest state that is left stops at step {state.step:,}. "
        "Its last steps are only in its log or event files; trainer.save_state() keeps them"
    )
    if is_sure:
        notes += Note.warning("state_lacks_end", text)
    else:
        notes += Note.remark("state_lacks_end", text)
    return is_sure
