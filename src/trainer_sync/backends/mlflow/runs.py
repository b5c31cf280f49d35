"""Between an MLflow run and ours."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from ...model import EPOCH, History, Metric, Note, Run, Series, Status, counted, listed
from ...toolkit.conventions import as_live_mlflow_key, as_trainer_history
from ...toolkit.curves import whole_rows
from ...toolkit.readers import unused_name
from .store import Content, Header, Points
from .tags import DESCRIPTION, FIELD_TAGS, IMAGES, MANIFEST, NAME, PARENT, ROOT, TABLES, is_system, manifest_in

_ONE_LOG_MS = 10_000  # older Trainers send each value of a row in a request of its own
STATUSES: dict[Status, str] = {"finished": "FINISHED", "incomplete": "KILLED", "running": "RUNNING", "failed": "FAILED"}


def name_of(header: Header) -> str:
    return header.tags.get(NAME) or header.name or header.id


def _history(metrics: Mapping[str, Points]) -> History:
    """Points with the same time and step were logged together, and become one record."""
    keys = []
    values = {}
    for name, points in metrics.items():
        if not len(points.steps):
            continue
        order = np.lexsort((points.steps, points.times_ms))
        times = points.times_ms[order]
        steps = points.steps[order]
        at = np.arange(len(order))
        again = np.append(False, (np.diff(times) == 0) & (np.diff(steps) == 0))
        keys.append((at - np.maximum.accumulate(np.where(again, 0, at)), steps, times))
        values[name] = points.unclamped().values[order]
    if not keys:
        return History()
    table = np.concatenate(keys, axis=1)
    order = np.lexsort(table)
    table = table[:, order]
    begins = np.append(True, np.diff(table).any(axis=0))
    rows = np.empty(len(order), np.int64)
    rows[order] = np.cumsum(begins) - 1
    parts = np.split(rows, np.cumsum([len(column) for column in values.values()])[:-1])
    series = {name: Series(part, column) for (name, column), part in zip(values.items(), parts, strict=True)}
    return History(table[1, begins], table[2, begins], dict(sorted(series.items(), key=lambda pair: pair[1].rows[0])))


def _by_trainer(content: Content) -> bool:
    configured = {"per_device_train_batch_size", "output_dir"} <= content.params.keys()
    # evaluate() after train() opens a run with no params.
    timed = any(key.endswith("_samples_per_second") for key in content.metrics) and any(
        key.endswith("_runtime") for key in content.metrics
    )
    return configured or timed


def _with_splits(history: History) -> dict[str, str]:
    """The Trainer's keys under their namespaced names. What the script logged itself keeps its name."""
    marked = [rows for key, (rows, _) in history.series.items() if key == "epoch" or key.endswith("_runtime")]
    marks = np.concatenate([*marked, np.empty(0, np.int64)])
    steps = history.steps[marks]
    times = history.times_ms[marks]
    names: dict[str, str] = {}
    taken: set[str] = set()
    # A key's first point decides, and the older key keeps a contested name, so names stay as the run grows.
    for key, (rows, _) in history.series.items():
        near = (steps == history.steps[rows[0]]) & (np.abs(times - history.times_ms[rows[0]]) <= _ONE_LOG_MS)
        names[key] = unused_name(str(Metric.from_trainer_key(key)) if near.any() else key, taken)
        taken.add(names[key])
    return names


def _is_unsplit(content: Content) -> bool:
    """The Trainer's callback logs `eval_loss`, and not `eval/loss`."""
    return manifest_in(content.header.tags) is None and _by_trainer(content) and EPOCH not in content.metrics


def live_keys(content: Content, names: Iterable[str]) -> dict[str, str]:
    """For each name as `run_from` would give it, the key that the run's own logger has used, or would use."""
    unsplit = _is_unsplit(content)
    read = _with_splits(_history(content.metrics)) if unsplit else {key: key for key in content.metrics}
    keys = {name: key for key, name in read.items()}
    return {
        name: keys.get(name) or as_live_mlflow_key(Metric.parse(name).trainer_key if unsplit else name)
        for name in names
    }


def _tags(header: Header) -> dict[str, str]:
    """Without those that have a field of ours, or that are derived, and with MLflow's fields that we have none for."""
    own = (PARENT, NAME, DESCRIPTION, IMAGES, TABLES, ROOT)
    tags = {key: value for key, value in header.tags.items() if key not in own and not key.startswith(MANIFEST)}
    if MANIFEST in header.tags:  # its fields were made from its tags
        return tags
    for name, value in header.fields.items():
        # MLflow's client sends `unknown` for a run without an author.
        if value and value != "unknown" and tags.setdefault(FIELD_TAGS[name], value) != value:
            tags[f"trainer-sync.{name}"] = value
    if header.status not in STATUSES.values():
        tags["trainer-sync.mlflow_status"] = str(header.status)
    return tags


def run_from(content: Content) -> Run:
    header = content.header
    metrics = content.metrics
    notes = list(content.notes)
    manifest = manifest_in(header.tags)
    system = {key for key in metrics if is_system(key, header.tags)}
    history = _history({key: points for key, points in metrics.items() if key not in system})
    trainer = manifest is None and _by_trainer(content)
    if MANIFEST in header.tags and not manifest:
        notes += Note.warning(
            "manifest_damaged", f"its tag {MANIFEST} is damaged, so it is read as a run that trainer-sync did not write"
        )
    if _is_unsplit(content):
        history = history.renamed(names := _with_splits(history))
        if changed := [f"{key} -> {name}" for key, name in names.items() if key != name]:
            notes += Note.remark(
                "splits_added",
                f"a Trainer's run, so {counted(len(changed), 'metric')} read with splits: {listed(changed, 2)}",
                len(changed),
            )
    statuses: dict[str, Status] = {theirs: ours for ours, theirs in STATUSES.items()}
    return Run(
        name=name_of(header),
        id=f"mlflow:{header.id}",
        trainer=trainer,
        status=statuses.get(header.status, "running"),
        start_ms=header.start_ms,
        end_ms=header.end_ms,
        description=header.tags.get(DESCRIPTION),
        params=dict(sorted(content.params.items())),
        tags=_tags(header),
        history=as_trainer_history(whole_rows(history)) if trainer else history,
        uncarried={} if manifest else dict(+Counter(system=len(system), datasets=content.datasets)),
        manifest=manifest,
        notes=notes,
    )
