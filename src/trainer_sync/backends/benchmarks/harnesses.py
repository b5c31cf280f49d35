"""The files of lm-evaluation-harness and of lighteval."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import PermanentError
from ...model import digest
from ...model.evaluation import STANDARD_ERROR
from ...storage import Place
from ...toolkit.readers import LAST_MOMENT, leaves, number, unused_name
from ..trainer.jsonfile import read_json

MAX_BYTES = 256 * 2**20
_NO_SCORES = ("alias", "name", "sample_len", "sample_count", "samples")
_UNSET = (None, "", "-", "N/A", "Yaml")
_QUANTIZATIONS = {"load_in_4bit": "4bit", "load_in_8bit": "8bit", "autogptq": "gptq", "gptqmodel": "gptq"}
_ADAPTER_KEYS = ("peft", "lora_local_path", "delta")
_MODEL_KEYS = (*_ADAPTER_KEYS, "pretrained", "model", "path", "engine", "model_name", "load")
"""An adapter or a delta is what was trained, and `pretrained` then only its base."""


@dataclass
class Results:
    """What a file says of one model."""

    model: str | None = None
    revision: str | None = None
    step: int | None = None
    has_commit: bool = False
    """The tool has found the model on a hub."""
    tool: str | None = None
    date: float | None = None
    scores: dict[str, float] = field(default_factory=dict)
    better: dict[str, str] = field(default_factory=dict)

    def add(self, task: str, metric: str, settings: list[str], value: float, is_higher_better: object = None) -> None:
        is_error = metric.endswith(STANDARD_ERROR)
        score = "_".join(filter(None, [metric.removesuffix(STANDARD_ERROR), *settings]))
        name = "/".join(filter(None, ["eval", task, score])) + (STANDARD_ERROR if is_error else "")
        name = unused_name(name, self.scores)
        self.scores[name] = value
        if isinstance(is_higher_better, bool) and not is_error:
            self.better[name] = "max" if is_higher_better else "min"


def _section(content: object, *keys: str) -> Mapping[str, Any]:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, dict) else {}


def _plain(value: object) -> str:
    """The value as text, in which 5.0 is `5`."""
    parsed = number(value)
    return str(int(parsed)) if parsed is not None and parsed.is_integer() else str(value)


def settings_in_name(shots: object, version: object, limit: object, *, first_version: int = 1) -> list[str]:
    """The settings that go into a score's name. They come from one file, so no later file changes a name."""
    settings = []
    if shots not in _UNSET and number(shots) != 0:
        settings.append(f"{_plain(shots)}shot")
    if version not in _UNSET and number(version) != first_version:
        settings.append(f"v{_plain(version)}")
    if number(limit):
        settings.append(f"limit{_plain(limit)}")
    return settings


def _arguments(given: object) -> Mapping[str, Any]:
    """A dict, or `name=value` with commas between."""
    if not isinstance(given, str):
        return _section(given)
    pairs = (pair.partition("=") for pair in given.split(","))
    return {name.strip(): value.strip() for name, _, value in pairs if name}


def _tag(word: str, setting: object) -> list[str]:
    return [word + digest(setting)[:6]] if setting else []


def _numbers(metrics: object) -> Iterator[tuple[str, float]]:
    """An error that could not be computed is `N/A`."""
    for path, value in leaves((), _section(metrics)):
        if path[0] not in _NO_SCORES and (score := number(value)) is not None:
            yield "/".join(path), score


def _joined(values: Iterable[object]) -> str | None:
    """A mean over tasks with 0 and with 5 shots has `0-5`."""
    return "-".join(sorted({_plain(value) for value in values if value not in _UNSET})) or None


def _members(content: Mapping[str, Any], name: str) -> list[str]:
    if "group_subtasks" in content:
        members = _section(content, "group_subtasks").get(name)
        return list(map(str, members)) if isinstance(members, list) else []
    configs = _section(content, "configs")  # before 0.4.2, which has only a task's innermost group
    if name in configs:
        return []
    return [task for task in configs if task.startswith(f"{name}_") or _section(configs, task).get("group") == name]


def _tasks_in(content: Mapping[str, Any], name: str) -> list[str]:
    """A group's tasks at any depth, or the task itself."""
    pending = [name]
    seen = set()
    tasks = []
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if members := _members(content, name):
            pending += members
        else:
            tasks.append(name)
    return tasks


def _subset(content: Mapping[str, Any], tasks: list[str]) -> list[str]:
    """`--samples` shows only in the counts."""
    counts = [_section(content, "n-samples", task) for task in tasks]
    used, total = (sum(number(count.get(key)) or 0 for count in counts) for key in ("effective", "original"))
    return [f"{_plain(used)}samples"] if 0 < used < total else []


def _quantization(arguments: Mapping[str, Any]) -> list[str]:
    given = {key: str(value) for key, value in arguments.items() if str(value).lower() not in ("none", "false", "")}
    words = [word for key, word in _QUANTIZATIONS.items() if key in given]
    return [*words, *([given["quantization"]] if "quantization" in given else [])]


def _settings(content: Mapping[str, Any], name: str, *, first_version: int) -> list[str]:
    """A group's score changes with its tasks' settings. Some releases give every group 0 shots."""
    config = _section(content, "config")
    tasks = _tasks_in(content, name)
    all_shots = _section(content, "n-shot")
    versions = _section(content, "versions")
    shots = _joined(map(all_shots.get, tasks)) or all_shots.get(name, config.get("num_fewshot"))
    version = _joined([versions.get(name)]) or _joined(map(versions.get, tasks))
    settings = settings_in_name(shots, version, config.get("limit"), first_version=first_version)
    if not config.get("limit"):
        settings += _subset(content, tasks)
    if content.get("chat_template") or content.get("chat_template_sha"):
        settings.append("chat")
    if content.get("fewshot_as_multiturn") and shots not in _UNSET and number(shots) != 0:
        settings.append("multiturn")
    settings += _quantization(_arguments(config.get("model_args"))) + _tag("system", content.get("system_instruction"))
    return settings + _tag("gen", {key: _plain(value) for key, value in _arguments(config.get("gen_kwargs")).items()})


def _lm_eval_model(content: Mapping[str, Any]) -> Results:
    config = _section(content, "config")
    arguments = _arguments(config.get("model_args"))
    key = next((key for key in _MODEL_KEYS if arguments.get(key)), None)
    # Without arguments the tool makes a name up, unless it was handed a model that knows its path.
    model = arguments[key] if key else _path_in(config.get("model")) or _path_in(content.get("model_name"))
    if key == "pretrained" and arguments.get("subfolder"):
        model = f"{model}/{arguments['subfolder']}"
    if key == "load" and (step := _plain(arguments.get("ckpt_step"))).isdecimal():  # Megatron
        model = f"{model}/iter_{step.zfill(7)}"
    is_adapter = key in _ADAPTER_KEYS
    return Results(
        model=str(model) if model else None,
        revision=None if is_adapter else str(arguments.get("revision") or "") or None,
        has_commit=bool(config.get("peft_sha") or config.get("delta_sha") if is_adapter else config.get("model_sha")),
    )


def _lm_eval(content: Mapping[str, Any]) -> Results:
    results = _lm_eval_model(content)
    tasks = _section(content, "results")
    has_filters = any("," in metric for metrics in tasks.values() for metric in _section(metrics))
    results.tool = "lm-eval" if has_filters else "lm-eval-0.3"
    if (date := number(content.get("date"))) and 0 < date < LAST_MOMENT:
        results.date = date
    for task, metrics in tasks.items():
        settings = _settings(content, task, first_version=int(has_filters))
        for key, score in _numbers(metrics):
            metric, _, chosen = key.partition(",")
            filters = [] if chosen in ("", "none") else [chosen]
            direction = _section(content, "higher_is_better", task).get(metric)
            results.add(task, metric, filters + settings, score, direction)
    return results


def _path_in(name: object) -> str | None:
    return name if isinstance(name, str) and "/" in name else None


def _lighteval_directions(content: Mapping[str, Any]) -> dict[str, object]:
    """By metric. One entry may stand for several, and then has a dict."""
    directions: dict[str, object] = {}
    for task in _section(content, "config_tasks").values():
        metrics = _section(task).get("metrics") or _section(task).get("metric")
        for metric in map(_section, metrics if isinstance(metrics, list) else ()):
            direction = metric.get("higher_is_better")
            directions |= direction if isinstance(direction, dict) else {str(metric.get("metric_name")): direction}
    return directions


def _lighteval_version(content: Mapping[str, Any], key: str) -> object:
    """Newer releases leave `versions` empty. Older ones have a task's config without its shots."""
    config = _section(content, "config_tasks", key) or _section(content, "config_tasks", key.rpartition("|")[0])
    return _section(content, "versions").get(key, config.get("version"))


def _lighteval_tasks(content: Mapping[str, Any], key: str) -> list[str]:
    """The tasks that a mean is over, or the task itself."""
    tasks = [task for task in _section(content, "results") if task != "all" and ":_average" not in task]
    if key == "all":
        return tasks
    group, is_mean, shots = key.partition(":_average")
    return [task for task in tasks if task.startswith(f"{group}:") and task.endswith(shots)] if is_mean else [key]


def _lighteval(content: Mapping[str, Any]) -> Results:
    config = _section(content, "config_general")
    tasks = _section(content, "results")
    model = _section(config, "model_config")
    path = str(config.get("model_name") or model.get("model_name") or "")
    results = Results(
        model=f"{path}/{model['subfolder']}" if path and model.get("subfolder") else path or None,
        revision=str(model.get("revision") or "") or None,
        has_commit=bool(config.get("model_sha")),
        tool="lighteval",
    )
    generation = _section(model, "generation_parameters") or _section(config, "generation_parameters")
    prompting = [dtype] if (dtype := model.get("dtype")) in ("4bit", "8bit") else []
    prompting += _tag("system", model.get("system_prompt"))
    prompting += _tag("gen", {name: _plain(value) for name, value in generation.items() if value})
    directions = _lighteval_directions(content)
    for key, metrics in tasks.items():
        # It is `TASK|SHOTS`, in older versions behind `SUITE|`.
        match = re.fullmatch(r"(?:lighteval\|)?(.+?)(?:\|(\d+))?", key, re.DOTALL)
        task, shots = match.groups() if match else (key, None)
        version = _joined(_lighteval_version(content, member) for member in _lighteval_tasks(content, key))
        settings = settings_in_name(shots, version, config.get("max_samples"), first_version=0)
        if key == "all":  # the mean of whichever tasks were run together
            settings += _tag("of", sorted(tasks))
        for metric, score in _numbers(metrics):
            results.add(re.sub("[|:]+_?", "_", task), metric, settings + prompting, score, directions.get(metric))
    return results


def read(file: Place) -> Results:
    content = read_json(file, MAX_BYTES)
    results = _lighteval(content) if "config_general" in _section(content) else _lm_eval(_section(content))
    if not results.scores:
        raise PermanentError(f"{file} has no score under `results`.")
    return results
