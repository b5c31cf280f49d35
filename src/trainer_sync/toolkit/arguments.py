"""Which arguments and model settings make a job what it is, and which an honest resume may change."""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ..patterns import lazy_pattern

LENGTH = ("max_steps", "num_train_epochs")
STATE_SETTINGS = (
    *LENGTH,
    "logging_steps",
    "eval_steps",
    "save_steps",
    "train_batch_size",
    "trial_name",
    "trial_params",
)
"""The fields of `trainer_state.json` that are params."""
_PATH = lazy_pattern(r"(_dir|_path|_file)s?$|^(run_name|resume_from_checkpoint|hub_model_id)$")
_NAMES = r"project|report_to|(push_to_)?hub(_.*)?|(trackio|wandb|swanlab)_.*"
_MACHINE = (
    r"_.*|(local|global)_(rank|world_size)|(n_gpu|world_size|rank|device|use_cpu|no_cuda|use_mps_device|xpu_backend)"
    r"|(hf_)?deepspeed.*|(ddp|fsdp|tpu|torch_compile|vllm_server)(_.*)?|distributed_state|(accelerator|parallelism)_config"
    r"|dataloader_(num_workers|pin_memory|persistent_workers|prefetch_factor)|.*_num_(proc|workers)|torch_empty_cache_steps"
)
_LOGGING_AND_SAVING = (
    r"(log|logging|save)_.*|disable_tqdm|skip_memory_metrics|do_(train|eval|predict)|per_(device|gpu)_eval_batch_size"
    r"|eval(uation)?_(steps|strategy|delay|on_start|accumulation_steps)"
)
_RESUMING = r"resume.*|ignore_data_skip|restore_callback_states_from_checkpoint|enable_jit_checkpoint"
# Loading, the first steps and `save_pretrained` each set some of these, so they differ within one job.
_VOLATILE = lazy_pattern(
    r"_.*|(.*_)?version|use_cache|(torch_)?dtype|architectures|auto_map(ping)?|inference_mode|runtime_config|is_trainable"
    r"|problem_type|(bos|eos|pad)_token_id|gradient_checkpointing|attn_implementation|unsloth_.*"
)
_SET = lazy_pattern(r"(target|exclude|feedforward)_modules(_\w+)?|modules_to_save|target_parameters")


def without_paths(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in arguments.items()
        if not _PATH.search(name) and not (isinstance(value, str) and re.match(r"\.{0,2}/|\w:[/\\]", value))
    }


@lru_cache(maxsize=4096)
def _may_change(name: str) -> bool:
    return bool(re.fullmatch("|".join((_NAMES, _MACHINE, _LOGGING_AND_SAVING, _RESUMING, *LENGTH)), name))


def fixed_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """All but the paths, the names, the machine, the length, and how often it logs, saves or evaluates."""
    return {name: value for name, value in without_paths(arguments).items() if not _may_change(name)}


def in_one_order(name: str, value: Any) -> Any:
    """Sorted, if the param is one that PEFT keeps as a set: each process saves those in another order."""
    if not _SET.fullmatch(name.rpartition(".")[2]):
        return value
    members = value
    if isinstance(value, str) and value.startswith(("['", "{'")):  # a tracker has made text of it
        try:
            members = ast.literal_eval(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return value
    return sorted(members, key=str) if isinstance(members, list | set) else value


def _flattened(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def model_settings(params: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a Trainer run's params that define its model and adapter, with nested names joined by dots.

    Compare two jobs by the names that both have: a live model shows defaults that its config.json leaves out.
    """
    configs = {name: value for name, value in params.items() if name not in arguments and name not in STATE_SETTINGS}
    return {
        name: in_one_order(name, value)
        for name, value in without_paths(dict(_flattened(configs))).items()
        if not any(_VOLATILE.fullmatch(part) for part in name.split("."))
    }
