"""From a Neptune run's attributes to a `Run`."""

import re
from datetime import datetime
from typing import Any, Literal

import numpy as np

from ...contract import History, Note, Run, Text
from ...toolkit import Curve, from_curves, step_scale, unused_name
from .export import Attribute, Table

_TRAINER_MARK = re.compile(r"(.+/)?trainer_parameters/output_dir")
_IN_OTHER_FIELDS = ("sys/name", "sys/description", "sys/tags", "sys/failed", "sys/trashed", "sys/creation_time")
_FORK_TAGS = {"sys/forking/parent": "neptune.forked_from", "sys/forking/step": "neptune.forked_at_step"}
_ABOUT = ("sys/", "monitoring/")
MACHINE = re.compile(r"monitoring/(.+/)?(cpu|memory|gpu(_\w+)?|stdout|stderr)|(runtime|system)/(stdout|stderr)")
"""The series of hardware and console that Neptune's clients log by themselves."""


def source_id(project: str, run_id: str) -> str:
    return f"neptune:{project}/{run_id}"


def name_of(table: Table) -> str:
    name = table.values.get("sys/name")
    return name if isinstance(name, str) and name not in ("", "Untitled") else table.run_id


def _ms(moment: Any) -> int | None:
    return round(moment.timestamp() * 1000) if isinstance(moment, datetime) else None


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return sorted(value) if isinstance(value, list) else value


class NeptuneRun:
    """The names and steps of one run."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.notes = list[Note]()
        marks = (match[1] or "" for path in table.values if (match := _TRAINER_MARK.fullmatch(path)))
        self.namespace = next(marks, None)
        """Where the Trainer's callback logged, if it did."""
        self._logged = [attribute for attribute in table.attributes if not MACHINE.fullmatch(attribute.path)]
        millionths = [attribute.millionths for attribute in self._logged]
        self.scale = step_scale(np.concatenate([np.zeros(0, np.int64), *millionths]), self.notes)
        """What the steps are multiplied by, since Neptune's may be fractions."""
        self._paths = {*table.values, *(attribute.path for attribute in table.attributes)}
        self.start_ms = _ms(table.values.get("sys/creation_time"))

    def name(self, path: str) -> str:
        """The path without the Trainer's namespace, unless another attribute has that name."""
        short = path.removeprefix(self.namespace or "")
        return path if short in self._paths else short

    def steps(self, attribute: Attribute) -> Any:
        return attribute.millionths // (10**6 // self.scale)

    def times(self, attribute: Attribute) -> Any:
        return np.where(attribute.times_ms > 0, attribute.times_ms, self.start_ms or 0)

    def _params(self) -> dict[str, Any]:
        """A Trainer's arguments and its model's config get their bare names, as in a run from its folder."""
        own = {path: value for path, value in self.table.values.items() if not path.startswith(_ABOUT)}
        params: dict[str, Any] = {}
        prefixes = []
        if self.namespace is not None:
            prefixes = [f"{self.namespace}trainer_parameters/", f"{self.namespace}model_parameters/"]
        for prefix in prefixes:
            for path in [path for path in own if path.startswith(prefix)]:
                if (name := path.removeprefix(prefix)) not in params and name not in own:
                    params[name] = _plain(own.pop(path))
        for path, value in own.items():
            params[unused_name(self.name(path), params)] = _plain(value)
        return params

    def _tags(self) -> dict[str, str]:
        values = self.table.values
        tags = dict.fromkeys(_plain(values.get("sys/tags", [])), "")
        for path, value in values.items():
            if path.startswith(_ABOUT) and path not in _IN_OTHER_FIELDS and value not in ("", []):
                name = _FORK_TAGS.get(path) or "neptune." + path.removeprefix("sys/").replace("/", ".")
                tags[name] = ", ".join(sorted(value)) if isinstance(value, list) else str(_plain(value))
        if self.scale > 1:
            tags["neptune.step_scale"] = str(self.scale)
        return tags

    def _status(self, history: History) -> Literal["failed", "incomplete", "finished"]:
        if self.table.values.get("sys/failed"):
            return "failed"
        lacks_closing_row = self.namespace is not None and not len(history.ending_rows)
        return "incomplete" if lacks_closing_row else "finished"

    def run(self) -> Run:
        table = self.table
        values = self.table.values
        trainer = self.namespace is not None
        curves = {}
        texts = list[Text]()
        for attribute in self._logged:
            name = self.name(attribute.path)
            steps = self.steps(attribute)
            if attribute.type == "float_series":  # the export has null for NaN
                curves[name] = Curve(
                    steps, self.times(attribute), attribute.table["float_value"].fill_null(np.nan).to_numpy()
                )
            elif attribute.type == "string_series":
                lines = zip(steps.tolist(), attribute.table["string_value"].to_pylist(), strict=True)
                texts += (Text(step, name, line) for step, line in lines)
        history = from_curves(curves, trainer=trainer)
        return Run(
            name=name_of(table),
            project=table.project.rpartition("/")[2],
            id=source_id(table.project, table.run_id),
            trainer=trainer,
            status=self._status(history),
            start_ms=self.start_ms,
            end_ms=int(history.times_ms.max()) if len(history) else _ms(values.get("sys/modification_time")),
            description=values.get("sys/description") or None,
            params=self._params(),
            tags=self._tags(),
            history=history,
            texts=sorted(texts, key=lambda text: (text.step, text.name)),
            notes=self.notes,
        )
