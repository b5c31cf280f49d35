"""What W&B records about a run and no other tracker has a form for. It travels as files in a folder of its own.

They need that folder because W&B keeps their usual names for itself, and a copy may be in W&B too.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ...toolkit.readers import unused_name

FOLDER = "wandb-run"
_DERIVED = re.compile(
    r"wandb-(summary\.json|history\.jsonl|events\.jsonl)|artifact/[^/]+/wandb_manifest\.json(\.deadlist)?"
)
"""Files that W&B renders from the summary, the rows, the system metrics and the artifacts, which are all read."""
_SDK_BOOKKEEPING = ("t", "cli_version", "start_time")
"""In the config's `_wandb`: the SDK's telemetry and version, and the start, which the run has itself."""


def unused_folder(paths: Collection[str]) -> str:
    return unused_name(FOLDER, {path.partition("/")[0] for path in paths})


def is_derived(path: str, read: Callable[[], bytes]) -> bool:
    """Whether W&B has rendered the file from what is read anyway. People save a `config.yaml` of their own, too."""
    if path == "config.yaml":
        return bool(re.search(rb"^(_wandb|wandb_version|trainer_sync):", read(), re.MULTILINE))
    return bool(_DERIVED.fullmatch(path))


def sdk_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """What the SDK has put into a config: the environment, custom charts, metric definitions and the like."""
    internal = config.get("_wandb")
    if not isinstance(internal, dict):
        return {}
    return {key: value for key, value in internal.items() if key not in _SDK_BOOKKEEPING}


def details_file(parts: Mapping[str, Any]) -> bytes:
    return json.dumps({name: part for name, part in parts.items() if part}, indent=1, sort_keys=True).encode()
