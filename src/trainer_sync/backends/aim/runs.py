"""From a run's two trees to a `Run`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...contract import UNKNOWN, Note, PermanentError, Run, Text
from ...toolkit import Curve, counted, from_curves, integers_rounded, is_rounded
from .names import Trace, curve_names
from .tree import TYPE, Part, Tree

SYSTEM = "__system__"
_NUMBERS = ("float", "float64", "int", "number")


class _Point(NamedTuple):
    step: int
    time_ms: int
    epoch: Any
    value: Any


class TrackedObject(NamedTuple):
    """A tracked object, such as an image."""

    name: str
    step: int
    time_ms: int
    fields: dict[str, Any]
    path: tuple[Part, ...]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {"_type" if key == TYPE else str(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _params(attrs: dict[Part, Any], trainer: bool) -> dict[str, Any]:
    """A Trainer's arguments and its model's config get their bare names, as in a run from its folder."""
    params: dict[str, Any] = _plain({key: value for key, value in attrs.items() if key != "__system_params"})
    if not trainer:
        return params
    for section in ("hparams", "model"):
        if isinstance(inner := params.get(section), dict):
            del params[section]
            for key, value in inner.items():
                params[key if params.get(key, value) == value else f"{section}.{key}"] = value
    return params


class AimRun:
    """A run's traces, sorted into curves, hardware curves, objects and text."""

    def __init__(self, run_hash: str, meta: dict[Part, Any], series: Tree | None, label: str) -> None:
        self._hash = run_hash
        self._meta = meta
        self._series = series
        self._label = label
        self._attrs = meta.get("attrs", {})
        hparams = self._attrs.get("hparams")
        self.trainer = isinstance(hparams, dict) and {"output_dir", "per_device_train_batch_size"} <= hparams.keys()
        self._traces = {
            (context, name): info
            for context, by_name in meta.get("traces", {}).items()
            for name, info in by_name.items()
        }
        self.notes = list[Note]()
        self.texts = list[Text]()
        self.objects = list[TrackedObject]()
        self.curves = dict[str, Curve]()
        self.system = dict[str, Curve]()
        self.has_system_params = "__system_params" in self._attrs
        self.series_paths: list[tuple[Part, ...]] = []
        """All that is read of the tree of series."""
        self._labels: set[tuple[int, float]] = set()
        """The step and epoch of each value that has an epoch."""
        self.artifacts = {str(name): info.get("uri") for name, info in meta.get("artifacts", {}).items()}
        self._epochs: set[tuple[int, float, int]] = set()
        contexts = {trace: meta.get("contexts", {}).get(trace[0], {}) for trace in self._traces}
        # Only numbers come from the Trainer's callback.
        numbers = {trace for trace in contexts if self._is_numeric(trace) and not trace[1].startswith(SYSTEM)}
        names = curve_names({trace: contexts[trace] for trace in contexts.keys() - numbers}, False, self.notes)
        names |= curve_names({trace: contexts[trace] for trace in numbers}, self.trainer, self.notes)
        for trace, name in names.items():
            self._add(trace, name)

    def _is_numeric(self, trace: Trace) -> bool:
        return self._traces[trace].get("dtype", "float") in _NUMBERS

    def _points(self, trace: Trace, numeric: bool) -> Iterator[_Point]:
        """Numbers are keyed by a hash of their step, and all else by the step itself."""
        info = self._traces[trace]
        series = self._series
        hashed = info.get("version", 1) == 2
        if info.get("version", 1) not in (1, 2):
            raise PermanentError(f"{self._label}: {trace[1]} has an unknown version. Upgrade trainer-sync to read it.")
        if series is None:
            return
        path: tuple[Part, ...] = ("seqs", "v2") if hashed else ("seqs",)
        path += ("chunks", self._hash, *trace)
        values: dict[Any, Any] = series.array(*path, "val") if numeric else series.nested(*path, "val")
        steps, times, epochs = (series.array(*path, column) for column in ("step", "time", "epoch"))
        self.series_paths += [(*path, column) for column in ("val", "step", "time", "epoch")]
        torn = 0
        for key, value in values.items():
            if key in times and (key in steps or not hashed):
                yield _Point(steps[key] if hashed else key, round(times[key] * 1000), epochs.get(key), value)
            else:
                torn += 1
        # In a run that has not ended, that is the value which it was writing, and which is not yet a point.
        text = f"{counted(torn, 'value')} of {trace[1]} without a step or a time left out"
        self.notes += Note.loss("torn_points", text, torn, of="points" if self._meta.get("end_time") else UNKNOWN)

    def _add(self, trace: Trace, name: str) -> None:
        numeric = self._is_numeric(trace)
        points = sorted(self._points(trace, numeric), key=lambda point: point.step)
        self._labels.update((point.step, point.epoch) for point in points if point.epoch is not None)
        # RocksDB passes over a damaged end of its log without a word.
        last_step = self._traces[trace].get("last_step")
        is_whole = last_step is None or (bool(points) and points[-1].step == last_step)
        if self._meta.get("end_time") and not is_whole:
            raise PermanentError(f"{self._label} has lost points: {name} lacks step {last_step}. Copy it again.")
        if numeric and points:
            self._add_curve(name, points)
        else:
            self._add_objects_and_texts(trace, name, points)

    def _add_curve(self, name: str, points: list[_Point]) -> None:
        steps, times, _, values = zip(*points, strict=True)
        curve = Curve(np.array(steps, np.int64), np.array(times, np.int64), np.array(values, np.float64))
        self.notes += integers_rounded(sum(map(is_rounded, values, curve.values.tolist())))
        if name.startswith(SYSTEM):
            self.system[name.removeprefix(SYSTEM)] = curve
        else:
            self.curves[name] = curve
            self._epochs.update((point.step, point.epoch, point.time_ms) for point in points if point.epoch is not None)

    def _add_objects_and_texts(self, trace: Trace, name: str, points: list[_Point]) -> None:
        for step, time, _, value in points:
            path: tuple[Part, ...] = ("seqs", "chunks", self._hash, *trace, "val", step)
            items = {(*path, at): item for at, item in enumerate(value)} if isinstance(value, list) else {path: value}
            if items and all(isinstance(item, dict) and TYPE in item for item in items.values()):
                self.objects += (TrackedObject(name, step, time, item, where) for where, item in items.items())
            else:
                self.texts.append(Text(step, name, _plain(value)))

    def _with_epochs(self) -> dict[str, Curve]:
        """`track(epoch=...)` labels each point. That makes a curve, if the labels at each step agree."""
        if not self._epochs or self.curves.keys() & {"epoch", "train/epoch"}:
            return self.curves
        first = {(step, epoch): time for step, epoch, time in sorted(self._epochs, reverse=True)}
        steps, epochs = zip(*first, strict=True)
        if len(set(steps)) < len(steps):
            return self.curves
        curve = Curve(np.array(steps, np.int64), np.array(list(first.values())), np.array(epochs, np.float64))
        return self.curves | {"train/epoch" if self.trainer else "epoch": curve}

    def lost_epochs(self) -> int:
        """How many epoch labels the epoch's curve lacks. The Trainer once logged that curve with two decimals."""
        curves = self._with_epochs()
        shown: dict[int, float] = {}
        for name in curves.keys() & {"epoch", "train/epoch"}:
            shown.update(zip(curves[name].steps.tolist(), curves[name].values.tolist(), strict=True))
        return sum(step not in shown or abs(shown[step] - epoch) > 0.005 for step, epoch in self._labels)

    def run(self, described: Run) -> Run:
        history = from_curves(self._with_epochs(), trainer=self.trainer)
        end = self._meta.get("end_time")
        # The callback closes the run when training crashes, too.
        ended = end and (len(history.ending_rows) or not self.trainer)
        return described.replace(
            trainer=self.trainer,
            status="finished" if ended else "incomplete",
            end_ms=round(end * 1000) if end else None,
            params=_params(self._attrs, self.trainer),
            history=history,
            texts=sorted(self.texts, key=lambda text: (text.step, text.name)),
            notes=self.notes,
        )
