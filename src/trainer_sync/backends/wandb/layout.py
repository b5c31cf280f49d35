"""How a copy is laid out in W&B, on the service or in offline folders.

What W&B has no place for is kept as JSON in the config, under `CONFIG_KEY`. That is the copy's description, which this
backend passes around as `stored`. W&B's tags have no values, and are called labels here.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...contract import Held, Limits
from ...errors import PermanentError
from ...model import History, Manifest, Run, digest
from ...model.run import STATUS_TAG, SUPERSEDED_TAG
from ...toolkit import description
from ...toolkit.conventions import CLOSING_KEYS
from . import provenance
from .values import may_be_altered, restored

CONFIG_KEY = "trainer_sync"
JOB_TYPE_TAG = "wandb.job_type"
TRAINER_AXIS = "train/global_step"
PLAIN_AXIS = "trainer_sync/step"
BOOKKEEPING = ("_step", "_timestamp", "_runtime", "_wandb")
"""The keys that W&B adds to a row or a summary."""
_OWN_FILES = re.compile(r"config\.yaml|wandb-(summary\.json|metadata\.json|history\.jsonl|events\.jsonl)|artifact/.*")
LIMITS = Limits(
    reserved_names=frozenset({TRAINER_AXIS, PLAIN_AXIS, CONFIG_KEY, *BOOKKEEPING}),
    case_sensitive=False,
    changes_params=True,
    shows_empty_dicts=False,
    reserved_params=frozenset({CONFIG_KEY, "_wandb", "wandb_version"}),
    negative_zero=False,
    backdates=False,
    summary=True,
    files=True,
    refused_files=_OWN_FILES.pattern,
)
EXPORT_TYPES = ("wandb-history", "wandb-events")
"""The artifacts in which the service keeps a run's rows and system metrics once more."""
_LABEL_LENGTH = 64
_JOB_TYPE_LENGTH = 64
_GROUP_LENGTH = 128
_NEEDED = {"manifest": dict, "tags": dict, "scores": list, "axis": str, "status": str, "name": str, "depth": int}


def project_name(*choices: str | None) -> str:
    name = next(filter(None, (*choices, os.environ.get("WANDB_PROJECT"))), "huggingface")
    return re.sub(r"[/\\#?%:]", "_", name)[:128]


class ListedId(str):
    """A run's id that remembers the project in which it was listed or made.

    People reuse ids such as `baseline` across projects, and the engine names a run by its id alone, perhaps to
    another thread's exporter. The text stays W&B's own id, since reports and tags show it.
    """

    project: str | None

    @classmethod
    def of(cls, run_id: str, project: str | None) -> "ListedId":
        listed_id = cls(run_id)
        listed_id.project = project
        return listed_id


def in_project(listed: Held, project: str | None) -> Held:
    """The same run, with a `ListedId`."""
    return replace(listed, id=ListedId.of(listed.id, project))


def run_id(project: str, key: str, number: int) -> str:
    """The id of the `number`th run with this key, from 0."""
    return digest([project.lower(), key])[:16] + (f"-{number}" if number else "")


def job_type(tags: Mapping[str, str]) -> str | None:
    """The job type, cut to the length that the service takes. The description has it whole."""
    return tags[JOB_TYPE_TAG][:_JOB_TYPE_LENGTH] if JOB_TYPE_TAG in tags else None


def group_name(group: str | None) -> str:
    """The group, cut to the length that the service takes. The description has it whole."""
    return (group or "")[:_GROUP_LENGTH]


def is_users_file(path: str) -> bool:
    """Whether the name is free for people's files. W&B writes its own under the others."""
    return not _OWN_FILES.fullmatch(path)


def is_users_artifact(type: str) -> bool:
    """False for the types that hold logged tables, or the service's own exports of the history."""
    return type != "run_table" and not type.startswith("wandb-")


def describe(run: Run, manifest: Manifest, config: Mapping[str, Any], summary: Mapping[str, Any]) -> dict[str, Any]:
    """What W&B has no place for: the manifest, the true dates, whole tags, and values that it would change.

    `config` and `summary` are what the run has so far. Their values are copied too, or each write might move them.
    By `final_values` and `last_values`, a later write knows which values of the summary somebody has changed.
    """
    before = description_in(config)
    stored = description.describe(run.replace(params={}), manifest, before)
    stored.setdefault("axis", TRAINER_AXIS if run.trainer else PLAIN_AXIS)
    scores = stored.get("scores", ())
    params = exact_config(config, before) | run.params
    held = {name: value for name, value in exact_summary(summary, stored).items() if name in scores}
    return stored | {
        "scores": sorted({*scores, *run.scores}),
        "final_values": held | stored.get("final_values", {}) | final_values(run),
        **_curve_ends(run.history, stored),
        "exact_params": {name: value for name, value in params.items() if name != "_wandb" and may_be_altered(value)},
    }


def finished(stored: dict[str, Any], manifest: Manifest, rows: int) -> dict[str, Any]:
    """The description at the end of a write, after which the run has this many rows."""
    rest = {name: value for name, value in stored.items() if name != "lease"}
    return rest | {"manifest": manifest.model_dump(mode="json"), "rows": [rows, manifest.last_time_ms, manifest.ending]}


def row_count(stored: dict[str, Any]) -> int | None:
    """The rows that a copy says it has. None if that is out of date: the first release adds rows without counting."""
    if not stored.get("rows"):
        return None
    count: int | None
    count, *counted_at = stored["rows"]
    manifest = stored["manifest"]
    return count if counted_at == [manifest.get("last_time_ms"), manifest.get("ending")] else None


def as_config(stored: dict[str, Any]) -> dict[str, str]:
    # As text it is one column of the run table, not dozens.
    return {CONFIG_KEY: json.dumps(stored, separators=(",", ":"))}


def with_axis(config: dict[str, Any], axis: str) -> dict[str, Any]:
    """The config with what `define_metric` leaves in it, and the key `t`, without which the SDK resumes no run."""
    internal = config.get("_wandb") or {}
    definitions = [{"1": axis, "6": [3], "7": []}, {"2": "*", "5": 1, "6": [1], "7": []}]
    return config | {"_wandb": internal | {"t": internal.get("t") or {"3": []}, "m": internal.get("m") or definitions}}


def was_opened_by_sdk(config: Mapping[str, Any]) -> bool:
    internal = config.get("_wandb")
    return isinstance(internal, dict) and "cli_version" in internal


def description_in(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """The description of a copy, or None for any other run. Raises if it is damaged."""
    text = config.get(CONFIG_KEY)
    if not isinstance(text, str) or not ('"manifest"' in text or text.startswith('{"version":1,"name":')):
        return None
    where = f"The {CONFIG_KEY} entry of a W&B run's config"
    stored = description.parse(text, where)
    if not all(isinstance(stored.get(name), kind) for name, kind in _NEEDED.items()):
        raise PermanentError(f"{where} is damaged. Delete that run there, and push it again.")
    return stored


def held(run_id: str, name: str, stored: dict[str, Any] | None, *, may_be_damaged: bool) -> Held:
    manifest = description.manifest_in(stored) if stored else None
    if stored and not manifest:
        return damaged(run_id, name, "Its manifest is damaged. Delete that run there, and push it again.")
    return Held(run_id, name, manifest, f"wandb:{run_id}", may_be_damaged)


def live(run_id: str, name: str, start_ms: int | None, config: Mapping[str, Any]) -> Held:
    output_dir = str(config["output_dir"]) if "output_dir" in config else None
    return Held(run_id, name, None, f"wandb:{run_id}", start_ms=start_ms, output_dir=output_dir)


def damaged(run_id: str, name: str, cause: object) -> Held:
    return Held(run_id, name, None, problem=f"W&B run {run_id} cannot be read. {cause}")


def depth_in(config: Mapping[str, Any]) -> int:
    stored = description_in(config)
    return stored["depth"] if stored else 0


def exact_config(config: Mapping[str, Any], stored: dict[str, Any] | None) -> dict[str, Any]:
    return restored(config, stored.get("exact_params", {}) if stored else {})


def exact_summary(summary: Mapping[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The flat summary with our exact values. A missing score stays missing, unless W&B reserves its name."""
    flat = flat_summary(summary)
    copies = {
        name: value for name, value in stored.get("final_values", {}).items() if name in flat or name.startswith("_")
    }
    return restored(flat, copies)


def flat_summary(summary: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The summary with nested keys joined by dots, which is the same to W&B. Media and `_wandb` stay whole."""
    flat: dict[str, Any] = {}
    for key, value in summary.items():
        is_nested = isinstance(value, dict) and value and "_type" not in value and key != "_wandb"
        flat |= flat_summary(value, f"{prefix}{key}.") if is_nested else {prefix + key: value}
    return flat


def _label(name: str, value: str) -> str | None:
    """A tag as a W&B label. None for one that is bookkeeping, or that would only clutter the run table."""
    if name == SUPERSEDED_TAG:
        return "superseded"
    if name.startswith(("trainer-sync.", "mlflow.")) or name in provenance.TAGS:
        return None
    return (f"{name}={value}" if value else name)[:_LABEL_LENGTH]


def _labels(stored: dict[str, Any]) -> list[str]:
    labels = [label for name, value in stored["tags"].items() if (label := _label(name, value))]
    if stored["status"] in ("incomplete", "running"):
        labels.append("incomplete")
    return labels


def tags_now(stored: dict[str, Any], present: list[str]) -> dict[str, str]:
    """Our tags in full, as people have left their labels, and the labels that they have added."""
    tags = {name: value for name, value in stored["tags"].items() if _label(name, value) in (None, "", *present)}
    ours = _labels(stored)
    for label in present:
        # Offline, a run's last tag cannot be taken away again.
        if label in ours or (label == "incomplete" and STATUS_TAG in stored["tags"]):
            continue
        name, _, value = label.partition("=")
        if value and name in stored["tags"] and name not in tags:  # it has taken the place of ours
            tags[name] = value
        else:
            tags[label] = ""
    return tags


def labels(stored: dict[str, Any], before: dict[str, Any] | None, present: list[str], run: Run) -> list[str]:
    """The run's W&B tags after a write. Only those of the tags that it brings, and of the status, change."""
    earlier = _labels(before) if before else []
    now = _labels(stored)
    sent = {_label(name, value) for name, value in run.tags.items()}
    kept = [label for label in present if label in now or label not in earlier]
    added = [label for label in now if label in sent or label not in earlier]
    return list(dict.fromkeys([*kept, *added]))


def rows(history: History, stored: dict[str, Any], first_step: int) -> Iterator[dict[str, float]]:
    axis = stored["axis"]
    start = stored["start_ms"] or 0
    for step, record in enumerate(history, first_step):
        runtime = max(record.time_ms - start, 0) / 1000
        yield {
            **record.values,
            axis: record.step,
            "_timestamp": record.time_ms / 1000,
            "_step": step,
            "_runtime": runtime,
        }


class MediaRow(NamedTuple):
    step: int
    time_ms: int | None
    name: str
    value: Any


def media_rows(logged: Iterable[MediaRow], stored: dict[str, Any], first_step: int) -> list[dict[str, Any]]:
    start = stored["start_ms"] or 0
    history_rows = []
    for step, row in enumerate(logged, first_step):
        time = row.time_ms or stored["manifest"]["last_time_ms"] or start
        bookkeeping = {"_timestamp": time / 1000, "_step": step, "_runtime": max(time - start, 0) / 1000}
        history_rows.append({row.name: row.value, stored["axis"]: row.step, **bookkeeping})
    return history_rows


def with_media(summary: dict[str, Any], logged: Iterable[Mapping[str, Any]], stored: dict[str, Any]) -> dict[str, Any]:
    """The summary with each key's last media value, for which W&B's page makes a panel. A number there stays."""
    last = {key: value for row in logged for key, value in row.items() if key[0] != "_" and key != stored["axis"]}
    return summary | {key: value for key, value in last.items() if not isinstance(summary.get(key), int | float)}


def runtime_seconds(stored: dict[str, Any]) -> int:
    start = stored["start_ms"] or 0
    end = stored["end_ms"] or stored["manifest"]["last_time_ms"] or start
    return int(min(max(end - start, 0) // 1000, 2**31 - 1))


def final_values(run: Run) -> dict[str, float]:
    """What only the summary has: the scores, and the closing values under their bare names, as in a live run."""
    if not run.trainer:
        return dict(run.scores)
    closing = {}
    for key in CLOSING_KEYS:
        _, curve = run.history.curve(f"train/{key}")
        if len(curve) and len(run.history.ending_rows):
            closing[key] = float(curve[-1])
        elif f"train/{key}" in run.scores:
            closing[key] = run.scores[f"train/{key}"]
    return {key: value for key, value in closing.items() if key not in run.history.series} | run.scores


def _curve_ends(history: History, before: Mapping[str, Any]) -> dict[str, Any]:
    """The run's highest step, and each metric's value at its own highest step.

    A follower brings only the last point of a curve's past. So `peak_steps` has that step for each curve that has
    since gone back.
    """
    values = dict(before.get("last_values", {}))
    peaks = dict(before.get("peak_steps", {}))
    for name, (rows, curve) in history.series.items():
        steps = history.steps[rows]
        highest = int(steps.max())
        if highest < peaks.get(name, highest):
            continue
        values[name] = float(curve[steps == highest][-1])
        if steps[-1] < highest:
            peaks[name] = highest
        else:
            peaks.pop(name, None)
    last_step = before.get("last_step")
    if len(history):
        last_step = int(history.steps.max(initial=last_step if last_step is not None else history.steps[0]))
    return {"last_values": values, "peak_steps": peaks, "last_step": last_step}


def summary(run: Run, stored: dict[str, Any]) -> dict[str, Any]:
    seconds = runtime_seconds(stored)
    last = {name: stored["last_values"][name] for name in run.history.series}
    if stored["last_step"] is not None:
        last[stored["axis"]] = stored["last_step"]
    return last | final_values(run) | {"_runtime": seconds, "_wandb": {"runtime": seconds}}


def exit_code(run: Run) -> int:
    # An incomplete run is tagged, not failed: a failed run sets off W&B's alerts.
    return int(run.status == "failed")
