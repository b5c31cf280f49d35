"""Turns a W&B run, on the service or in a folder, into a `Run`."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...model import PROJECT_TAG, Fate, History, Note, Record, Rounding, Run, Status, Text, counted
from ...model.manifest import LAST_DIGIT
from ...toolkit import description
from ...toolkit.conventions import CLOSING_KEYS, as_trainer_history
from ...toolkit.readers import LAST_MOMENT, integers_rounded, is_rounded, number, unused_name
from . import layout, summaries
from .naming import NESTED, Naming, axis_of, flat_names, flattened, name_clash_notes, on_axes, tensorboard_axes
from .values import is_same_value

TENSORBOARD_FEATURES = frozenset({29, 34, 35, 49})
"""In the SDK's telemetry: tensorboard_log, tensorboard_patch, tensorboard_sync and sync_tfevents."""
_KINDS = {
    "image": "images",
    "images/separated": "images",
    "audio": "audio",
    "video": "video",
    "videos": "video",
    "table": "tables",
    "incremental-table": "tables",
    "histogram": "histograms",
    "html": "text",
}


@dataclass
class RunInfo:
    """A W&B run without its rows."""

    id: str
    name: str = ""
    project: str | None = None
    entity: str | None = None
    """The entity that an offline run names, to which `wandb sync` uploads it."""
    status: Status = "incomplete"
    has_exit: bool = False
    """The last folder records the run's end, and so all that came before."""
    start_ms: int | None = None
    end_ms: int | None = None
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, str] = field(default_factory=dict)
    """For a metric's name, or a glob that ends in `*`, the key declared as its x axis."""
    from_tensorboard: bool = False
    chooses_steps: bool = False
    """The script has passed `step=` to `log`, so `_step` is no mere counter."""
    summary_pending: bool = False
    """While a run goes on, its summary is no result yet, and may show a value before the history does."""
    summary_leads: Collection[str] = ()
    """The dotted names whose values in the summary may be those of rows that are lost."""
    rounded: tuple[Rounding, ...] = (LAST_DIGIT,)
    """The service may change a last digit in a row, as it does in a config. A folder has the values as logged."""
    labels: list[str] = field(default_factory=list)
    description: str | None = None
    group: str | None = None
    sweep: str | None = None
    job_type: str | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    """The tags for the run's author, code and command."""
    left_behind: Counter[str] = field(default_factory=Counter)
    notes: list[Note] = field(default_factory=list)


def _count(media: Mapping[str, Any]) -> Counter[str]:
    type = str(media["_type"])
    count = media.get("count")
    return Counter({_KINDS.get(type.removesuffix("-file"), "other media"): count if isinstance(count, int) else 1})


class Media(NamedTuple):
    """A logged value that is no number."""

    key: str
    value: Any
    step: int
    time_ms: int
    records: int
    """How many records the history has, up to and with this row."""


class Rows:
    """Collects history rows under W&B's own `_step`, since the axes may be declared after them."""

    def __init__(self, *, keep_media: bool = False) -> None:
        self.history = History()
        self._keeps_media = keep_media
        self.media: list[Media] = []
        self.texts: list[tuple[int, str, Any]] = []
        """The step, key and value of each string and list."""
        self.left_behind: Counter[str] = Counter()
        self.other_names: set[str] = set()
        """The keys that have had a value which is no number."""
        self.count = 0
        self.next_step = 0
        self.rounded = 0
        """How many integers were too large for a float to hold exactly."""

    def leaves(self, values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each logged value under its key, with nested keys joined by `NESTED`. Media stays whole."""
        for key, value in values.items():
            if not isinstance(value, dict):
                if value is not None and (prefix or key not in layout.BOOKKEEPING):
                    yield prefix + key, value
            elif "_type" in value:
                yield prefix + key, value
            elif prefix or key not in layout.BOOKKEEPING:
                yield from self.leaves(value, prefix + key + NESTED)

    def _records(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Record]:
        time = 0
        records = 0
        for row in rows:
            step = row.get("_step")
            moment = number(row.get("_timestamp"))
            step = int(step) if isinstance(step, int | float) and 0 <= step < 2**63 else self.next_step
            time = round(moment * 1000) if moment is not None and 0 <= moment < LAST_MOMENT else time
            values = {}
            others = []
            for name, value in self.leaves(row):
                # An integer step stays exact as far as float64 reaches, which is far enough.
                point = value if type(value) is float else number(value)
                if point is None:
                    others.append((name, value))
                else:
                    values[name] = point
                    if point is not value and is_rounded(value, point):
                        self.rounded += 1
            if values:
                records += 1
            for name, value in others:
                self.other_names.add(name)
                if isinstance(value, dict):
                    self.left_behind += _count(value)
                else:
                    self.texts.append((step, name, value))
                if self._keeps_media and isinstance(value, dict | str):
                    self.media.append(Media(name, value, step, time, records))
            self.count += 1
            self.next_step = max(self.next_step, step + 1)
            yield Record(step, time, values)

    def has_text(self, name: str, value: Any) -> bool:
        """Whether a row has this list or string. `name` may have dots for nesting."""
        name = name.replace(NESTED, ".")
        return any(
            key.replace(NESTED, ".") == name and is_same_value(text, value) for _, key, text in reversed(self.texts)
        )

    def keys_by_dotted_name(self) -> dict[str, str]:
        return {key.replace(NESTED, "."): key for key in (*sorted(self.other_names), *self.history.series)}

    def read(self, rows: Iterable[Mapping[str, Any]]) -> "Rows":
        self.history = History.from_records(self._records(rows))
        return self


def _without(history: History, *names: str) -> History:
    return history.pick({other: None for other in history.series if other not in names})


def dotted(history: History) -> History:
    """A copy's history with nested keys joined by dots. To W&B, `a.b` and a `b` nested in `a` are one name."""
    return flattened(history, flat_names(history, (), "."))


def _scores_of_copy(info: RunInfo, history: History, stored: dict[str, Any]) -> dict[str, float]:
    """The scores that we wrote, and the numbers that people have added to the summary."""
    summary = layout.exact_summary(info.summary, stored)
    scores = {name: number(summary.get(name)) for name in stored["scores"]}
    if not summaries.may_lead_rows(stored):
        for name, value in summaries.additions(info.summary, stored, history).items():
            if (score := number(value)) is not None:
                wanted = f"final/{name}" if name in history.series else name
                scores[unused_name(wanted, scores.keys() | history.series.keys())] = score
    return {name: score for name, score in scores.items() if score is not None}


def _run_from_copy(info: RunInfo, rows: Rows, stored: dict[str, Any]) -> Run:
    axis = stored["axis"]
    config = layout.exact_config(info.config, stored)
    history = dotted(rows.history)
    tags = layout.tags_now(stored, info.labels)
    if info.job_type:
        is_ours = info.job_type == layout.job_type(stored["tags"])
        tags[layout.JOB_TYPE_TAG] = stored["tags"][layout.JOB_TYPE_TAG] if is_ours else info.job_type
    former = tags.pop(PROJECT_TAG, None)
    has_same_group = layout.group_name(stored["group"]) == (info.group or "")
    return description.described_run(
        stored,
        name=info.name or stored["name"],
        project=former if former and layout.project_name(former) == info.project else info.project,
        entity=info.entity,
        id=f"wandb:{info.id}",
        tags=tags,
        description=info.description or None,
        group=stored["group"] if has_same_group else info.group or None,
        params={name: value for name, value in config.items() if name not in (layout.CONFIG_KEY, "_wandb")},
        scores=_scores_of_copy(info, history, stored),
        history=_without(on_axes(history, {"*": axis}, []), axis),
        rounded=info.rounded,
        notes=info.notes + integers_rounded(rows.rounded) + name_clash_notes(flat_names(rows.history, (), "."), "."),
    )


def _summary_values(info: RunInfo, rows: Rows) -> dict[str, Any]:
    """The summary under the keys that the rows use.

    The service joins a row's nested keys with dots, and leaves the summary's nested.
    """
    leaves = dict(rows.leaves(info.summary))
    keys = {key: key for key in leaves if NESTED not in key} | rows.keys_by_dotted_name()
    values = {}
    for key, value in leaves.items():
        other = keys.get(key.replace(NESTED, "."), key)
        if other == key or key in rows.history.series or key in rows.other_names:
            values[key] = value
        elif other not in leaves:
            values[other] = value
        elif not is_same_value(leaves[other], value):
            values[key] = value
    return values


def _is_final_score(info: RunInfo, history: History, name: str, score: float) -> bool:
    """Whether a summary's number under a curve's name is a result of its own, and not a point of that curve."""
    steps, curve = history.curve(name)
    if is_same_value(float(curve[-1]), score):
        return False
    if name.replace(NESTED, ".") in info.summary_leads:
        return True
    # The summary of a run that did not end well lags behind its rows, or leads them. It travels in the details.
    if info.status != "finished":
        return False
    # Completing a live run leaves its summary at the row where it was cut short.
    last_step = number(info.summary.get("_step"))
    earlier = curve if last_step is None else curve[: steps.searchsorted(last_step, "right")]
    return not (len(earlier) and is_same_value(float(earlier[-1]), score))


def _scores(
    info: RunInfo, rows: Rows, trainer: bool, left_behind: Counter[str]
) -> tuple[dict[str, float], list[tuple[str, Any]]]:
    """The summary's numbers that are not just the end of a curve, and its text. Media is counted in `left_behind`."""
    scores = {}
    texts = []
    names = flat_names(rows.history, (), "/" if trainer else ".")
    joined = flattened(rows.history, names)
    for name, value in _summary_values(info, rows).items():
        score = number(value)
        _, curve = rows.history.curve(name)
        if score is not None and len(curve):
            # Of a curve with two spellings, the summary may have the end under either.
            _, joined_curve = joined.curve(names.get(name, name))
            if is_same_value(float(joined_curve[-1]), score):
                continue
        if name in rows.other_names and (isinstance(value, dict) or rows.has_text(name, value)):
            continue
        if isinstance(value, dict):
            left_behind += _count(value)
        elif score is None:
            texts.append((name, value))
        elif not len(curve):
            scores[f"train/{name}" if trainer and name in CLOSING_KEYS else name] = score
        elif _is_final_score(info, rows.history, name, score):
            scores[f"final/{name}"] = score
    return {name: score for name, score in scores.items() if name not in rows.history.series}, texts


def _rounded_scores(info: RunInfo, rows: Rows, scores: Mapping[str, float]) -> int:
    """How many scores were rounded. The rest of the summary repeats rows, which have their own count."""
    count = 0
    for name, value in _summary_values(info, rows).items():
        point = number(value)
        is_score = not scores.keys().isdisjoint((name, f"train/{name}", f"final/{name}"))
        if point is not None and is_score and is_rounded(value, point):
            count += 1
    return count


def naming_of(info: RunInfo, rows: Rows) -> Naming:
    if stored := layout.description_in(info.config):
        names = {key: key.replace(NESTED, ".") for key in rows.other_names}
        names |= flat_names(rows.history, (), ".")
        return Naming.of(rows.history, names, {"*": stored["axis"]})
    # A Trainer declares its axis. Without that, the key is the step of the event files in a folder named `train`.
    synced = info.from_tensorboard and layout.TRAINER_AXIS not in info.axes.values()
    trainer = layout.TRAINER_AXIS in rows.history.series and not synced
    scores, texts = ({}, []) if info.summary_pending else _scores(info, rows, trainer, Counter())
    # W&B shows a nested key with dots. For a Trainer's dicts, the backfill's slashes keep the two on one chart.
    keys = (*scores, *rows.other_names, *(name for name, _ in texts))
    names = flat_names(rows.history, keys, "/" if trainer else ".")
    history = flattened(rows.history, names)
    axes = {"*": layout.TRAINER_AXIS} | info.axes if trainer else info.axes
    implied = {}
    if synced:
        implied = {name: key for name, key in tensorboard_axes(history).items() if not axis_of(name, axes)}
    return Naming.of(history, names, implied | axes, trainer=trainer, synced=synced)


def _history(info: RunInfo, rows: Rows, naming: Naming, notes: list[Note]) -> History:
    """Each metric against its axis. An axis that the run has not declared itself is no metric."""
    history = on_axes(flattened(rows.history, naming.names), naming.axes, notes)
    implied_axes = set(naming.axes.values()) - set(info.axes.values())
    history = _without(history, *implied_axes)
    if naming.trainer:
        history = as_trainer_history(_without(history, layout.TRAINER_AXIS))
    if untimed := int((history.times_ms == 0).sum()):
        history = replace(history, times_ms=np.maximum(history.times_ms, info.start_ms or 0))
        text = f"{counted(untimed, 'row')} without a time, put at the start of the run"
        notes += Note.remark("rows_without_time", text, untimed)
    return history


def _texts_in_rows(rows: Rows, naming: Naming) -> list[Text]:
    """The strings and lists, at the training step where the row has one, and otherwise at W&B's `_step`."""
    steps = {}
    if axis := rows.history.series.get("global_step" if naming.synced else layout.TRAINER_AXIS):
        steps = dict(zip(rows.history.steps[axis.rows].tolist(), axis.values.tolist(), strict=True))
    return [Text(int(steps.get(step, step)), naming.names.get(key, key), value) for step, key, value in rows.texts]


def _tags(info: RunInfo) -> dict[str, str]:
    tags = dict.fromkeys(info.labels, "") | info.provenance
    if info.sweep:
        tags["wandb.sweep"] = info.sweep
    if info.job_type:
        tags[layout.JOB_TYPE_TAG] = info.job_type
    return tags


def run_from(info: RunInfo, rows: Rows) -> Run:
    """The `Run` for a copy of ours, or for a run that the SDK has logged."""
    if stored := layout.description_in(info.config):
        return _run_from_copy(info, rows, stored)
    notes = list(info.notes)
    naming = naming_of(info, rows)
    names = naming.names
    left_behind = info.left_behind + rows.left_behind
    scores, summary_texts = _scores(info, rows, naming.trainer, left_behind)
    if info.summary_pending:
        if pending := len(scores) + len(summary_texts):
            text = f"left out until the run has ended: {counted(pending, 'value')} that only its summary has"
            notes += Note.loss("summary_waits", text, pending, of="scores", fate=Fate.NOT_CHOSEN)
        scores = {}
        summary_texts = []
    notes += integers_rounded(rows.rounded + _rounded_scores(info, rows, scores))
    notes += name_clash_notes(names, "/" if naming.trainer else ".")
    history = _history(info, rows, naming, notes)
    texts = _texts_in_rows(rows, naming)
    texts += [Text(history.last_step, names.get(name, name), value) for name, value in summary_texts]
    return Run(
        name=info.name or info.id,
        project=info.project,
        entity=info.entity,
        id=f"wandb:{info.id}",
        origin=f"wandb:{info.project}/{info.id}",
        trainer=naming.trainer,
        status=info.status,
        start_ms=info.start_ms,
        end_ms=info.end_ms,
        description=info.description or None,
        group=info.group or (f"sweep-{info.sweep}" if info.sweep else None),
        params={name: value for name, value in info.config.items() if name not in ("_wandb", "wandb_version")},
        tags=_tags(info),
        scores={names.get(name, name): score for name, score in scores.items()},
        history=history,
        rounded=info.rounded,
        other_axes={"_step": flattened(rows.history, names)},
        texts=texts,
        uncarried=dict(+left_behind),
        notes=notes,
    )
