"""The files of lm-evaluation-harness and of lighteval."""

import re
from collections.abc import Iterator, Mapping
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
_MODEL_KEYS = ("peft", "lora_local_path", "delta", "pretrained", "model", "path", "engine", "model_name")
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
    return str(int(found)) if (found := number(value)) is not None and found.is_integer() else str(value)


def settings_in_name(shots: object, version: object, limit: object, *, first_version: int = 1) -> list[str]:
    """They come from one file alone, so that no later file can change a name."""
    settings = []
    if number(shots):
        settings.append(f"{_plain(shots)}shot")
    if version not in (None, "", "N/A", "Yaml") and number(version) != first_version:
        settings.append(f"v{_plain(version)}")
    if number(limit):
        settings.append(f"limit{_plain(limit)}")
    return settings


def _arguments(given: object) -> Mapping[str, Any]:
    """A dict, or `name=value` with commas between."""
    if isinstance(given, str):
        return {
            name.strip(): value.strip() for name, _, value in (it.partition("=") for it in given.split(",")) if name
        }
    return _section(given)


def _tag(word: str, setting: object) -> list[str]:
    return [word + digest(setting)[:6]] if setting else []


def _numbers(metrics: object) -> Iterator[tuple[str, float]]:
    """An error that could not be computed is `N/A`."""
    for path, value in leaves((), _section(metrics)):
        if path[0] not in _NO_SCORES and (score := number(value)) is not None:
            yield "/".join(path), score


def _of_group(content: Mapping[str, Any], section: str, task: str) -> object:
    """Most versions give a group no entry of its own, though its score changes with its tasks' settings."""
    own, pending, seen, values = _section(content, section), [task], set(), set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if own.get(name) is not None:
            values.add(_plain(own[name]))
        elif isinstance(members := _section(content, "group_subtasks").get(name), list):
            pending += map(str, members)
    return max(values, key=lambda it: number(it) or 0, default=None)


def _lm_eval(content: Mapping[str, Any]) -> Results:
    config, tasks = _section(content, "config"), _section(content, "results")
    arguments = _arguments(config.get("model_args"))
    key = next((key for key in _MODEL_KEYS if arguments.get(key)), None)
    model = arguments[key] if key else None
    if key == "pretrained" and arguments.get("subfolder"):
        model = f"{model}/{arguments['subfolder']}"
    is_adapter = key in _MODEL_KEYS[:3]
    has_filters = any("," in metric for metrics in tasks.values() for metric in _section(metrics))
    date = number(content.get("date"))
    results = Results(
        # Without arguments the tool makes a name up, unless it was handed a model that knows its path.
        model=str(model or _path_in(config.get("model")) or _path_in(content.get("model_name")) or "") or None,
        revision=None if is_adapter else str(arguments.get("revision") or "") or None,
        has_commit=bool(config.get("peft_sha") if is_adapter else config.get("model_sha")),
        tool="lm-eval" if has_filters else "lm-eval-0.3",
        date=date if date and 0 < date < LAST_MOMENT else None,
    )
    prompting = ["chat"] if content.get("chat_template") or content.get("chat_template_sha") else []
    prompting += _tag("system", content.get("system_instruction"))
    prompting += _tag("gen", {name: _plain(value) for name, value in _arguments(config.get("gen_kwargs")).items()})
    for task, metrics in tasks.items():
        shots = _of_group(content, "n-shot", task) if "n-shot" in content else config.get("num_fewshot")
        version = _section(content, "versions").get(task)
        settings = settings_in_name(shots, version, config.get("limit"), first_version=int(has_filters))
        for key, score in _numbers(metrics):
            metric, _, chosen = key.partition(",")
            filters = [] if chosen in ("", "none") else [chosen]
            direction = _section(content, "higher_is_better", task).get(metric)
            results.add(task, metric, [*filters, *settings, *prompting], score, direction)
    return results


def _path_in(name: object) -> str | None:
    return name if isinstance(name, str) and "/" in name else None


def _lighteval_directions(content: Mapping[str, Any]) -> dict[str, object]:
    """By metric. One entry may stand for several, and then has a dict."""
    directions: dict[str, object] = {}
    for task in _section(content, "config_tasks").values():
        metrics = _section(task).get("metrics") or _section(task).get("metric")
        for metric in map(_section, metrics if isinstance(metrics, list) else ()):
            said = metric.get("higher_is_better")
            directions |= said if isinstance(said, dict) else {str(metric.get("metric_name")): said}
    return directions


def _lighteval(content: Mapping[str, Any]) -> Results:
    config, tasks = _section(content, "config_general"), _section(content, "results")
    model = _section(config, "model_config")
    results = Results(
        model=str(config.get("model_name") or model.get("model_name") or "") or None,
        revision=str(model.get("revision") or "") or None,
        has_commit=bool(config.get("model_sha")),
        tool="lighteval",
    )
    generation = _section(model, "generation_parameters") or _section(config, "generation_parameters")
    prompting = _tag("system", model.get("system_prompt"))
    prompting += _tag("gen", {name: _plain(value) for name, value in generation.items() if value})
    directions = _lighteval_directions(content)
    for key, metrics in tasks.items():
        # It is `TASK|SHOTS`, in older versions behind `SUITE|`.
        found = re.fullmatch(r"(?:lighteval\|)?(.+?)(?:\|(\d+))?", key, re.DOTALL)
        task, shots = found.groups() if found else (key, None)
        version = _section(content, "versions").get(key)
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
