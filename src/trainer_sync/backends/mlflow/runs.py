"""Between an MLflow run and ours."""

from collections.abc import Iterable, Mapping

import numpy as np

from ...model import EPOCH, History, Ints, Metric, Note, Run, Series, Status, counted, listed
from ...toolkit.conventions import as_live_mlflow_key, as_trainer_history
from ...toolkit.curves import whole_rows
from ...toolkit.readers import unused_name
from .store import Content, Header, Points
from .tags import DESCRIPTION, FIELD_TAGS, IMAGES, MANIFEST, NAME, PARENT, ROOT, TABLES, is_system, manifest_in

_ONE_LOG_MS = 10_000  # older Trainers send each value of a row in a request of its own
STATUSES: dict[Status, str] = {"finished": "FINISHED", "incomplete": "KILLED", "running": "RUNNING", "failed": "FAILED"}
_OUR_STATUSES = {theirs: ours for ours, theirs in STATUSES.items()}


def name_of(header: Header) -> str:
    return header.tags.get(NAME) or header.name or header.id


def _repeat_numbers(steps: Ints, times_ms: Ints) -> Ints:
    """For sorted points of one metric: how many before each have its step and time."""
    positions = np.arange(len(steps))
    is_repeat = np.append(False, (np.diff(times_ms) == 0) & (np.diff(steps) == 0))
    numbers: Ints = positions - np.maximum.accumulate(np.where(is_repeat, 0, positions))
    return numbers


def _history(metrics: Mapping[str, Points]) -> History:
    """Points with the same time and step were logged together, and become one record.

    A record has one value of a metric, so a metric's second point there goes into a second record.
    """
    record_keys = []
    values = {}
    for name, points in metrics.items():
        if not len(points.steps):
            continue
        order = np.lexsort((points.steps, points.times_ms))
        times = points.times_ms[order]
        steps = points.steps[order]
        record_keys.append((_repeat_numbers(steps, times), steps, times))
        values[name] = points.unclamped().values[order]
    if not record_keys:
        return History()
    keys = np.concatenate(record_keys, axis=1)  # a column for each point
    order = np.lexsort(keys)
    keys = keys[:, order]
    begins_record = np.append(True, np.diff(keys).any(axis=0))
    _, record_steps, record_times = keys
    rows = np.empty(len(order), np.int64)
    rows[order] = np.cumsum(begins_record) - 1
    rows_by_metric = np.split(rows, np.cumsum([len(column) for column in values.values()])[:-1])
    series = {name: Series(part, values[name]) for name, part in zip(values, rows_by_metric, strict=True)}
    in_logged_order = sorted(series, key=lambda name: series[name].rows[0])
    return History(
        record_steps[begins_record], record_times[begins_record], {name: series[name] for name in in_logged_order}
    )


def _is_logged_by_trainer(content: Content) -> bool:
    if {"per_device_train_batch_size", "output_dir"} <= content.params.keys():
        return True
    # evaluate() after train() opens a run with no params.
    has_speed = any(key.endswith("_samples_per_second") for key in content.metrics)
    return has_speed and any(key.endswith("_runtime") for key in content.metrics)


def _names_with_splits(history: History) -> dict[str, str]:
    """A name for each key: with its split if the Trainer has logged it, and as it is if the script has."""
    # Each log of the Trainer has an epoch or a runtime.
    marked = [rows for key, (rows, _) in history.series.items() if key == "epoch" or key.endswith("_runtime")]
    trainer_rows = np.concatenate([*marked, np.empty(0, np.int64)])
    steps = history.steps[trainer_rows]
    times = history.times_ms[trainer_rows]
    names: dict[str, str] = {}
    taken: set[str] = set()
    # A key's first point decides, and the older key keeps a contested name, so names stay as the run grows.
    for key, (rows, _) in history.series.items():
        in_same_log = (steps == history.steps[rows[0]]) & (np.abs(times - history.times_ms[rows[0]]) <= _ONE_LOG_MS)
        names[key] = unused_name(str(Metric.from_trainer_key(key)) if in_same_log.any() else key, taken)
        taken.add(names[key])
    return names


def _is_unsplit(content: Content) -> bool:
    """The Trainer's callback logs `eval_loss`, and not `eval/loss`."""
    return manifest_in(content.header.tags) is None and _is_logged_by_trainer(content) and EPOCH not in content.metrics


def live_keys(content: Content, names: Iterable[str]) -> dict[str, str]:
    """For each name as `run_from` would give it, the key that the run's own logger has used, or would use."""
    if not _is_unsplit(content):
        return {name: name if name in content.metrics else as_live_mlflow_key(name) for name in names}
    logged_keys = {name: key for key, name in _names_with_splits(_history(content.metrics)).items()}
    return {name: logged_keys.get(name) or as_live_mlflow_key(Metric.parse(name).trainer_key) for name in names}


def _tags(header: Header) -> dict[str, str]:
    """The tags that no field of our `Run` stands for, and as tags MLflow's fields that our `Run` lacks."""
    own = (PARENT, NAME, DESCRIPTION, IMAGES, TABLES, ROOT)
    tags = {key: value for key, value in header.tags.items() if key not in own and not key.startswith(MANIFEST)}
    if MANIFEST in header.tags:  # its fields were made from its tags
        return tags
    for name, value in header.fields.items():
        # MLflow's client sends `unknown` for a run without an author.
        if not value or value == "unknown":
            continue
        tag = FIELD_TAGS[name]
        if tag not in tags:
            tags[tag] = value
        elif tags[tag] != value:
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
    trainer = manifest is None and _is_logged_by_trainer(content)
    if MANIFEST in header.tags and not manifest:
        notes += Note.warning(
            "manifest_damaged", f"its tag {MANIFEST} is damaged, so it is read as a run that trainer-sync did not write"
        )
    if _is_unsplit(content):
        names = _names_with_splits(history)
        history = history.renamed(names)
        if changed := [f"{key} -> {name}" for key, name in names.items() if key != name]:
            notes += Note.remark(
                "splits_added",
                f"a Trainer's run, so {counted(len(changed), 'metric')} read with splits: {listed(changed, 2)}",
                len(changed),
            )
    left_out = {"system": len(system), "datasets": content.datasets}
    return Run(
        name=name_of(header),
        id=f"mlflow:{header.id}",
        trainer=trainer,
        status=_OUR_STATUSES.get(header.status, "running"),
        start_ms=header.start_ms,
        end_ms=header.end_ms,
        description=header.tags.get(DESCRIPTION),
        params=dict(sorted(content.params.items())),
        tags=_tags(header),
        history=as_trainer_history(whole_rows(history)) if trainer else history,
        uncarried={} if manifest else {kind: count for kind, count in left_out.items() if count},
        manifest=manifest,
        notes=notes,
    )
