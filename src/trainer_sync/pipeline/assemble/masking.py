"""Masks the secrets in a run's params, labels, names and logged text."""

from typing import Any

from ...model import Attempt, Entry, Fate, Run, Text
from ...model.values import json_safe
from ...privacy import Kind, mask, mask_logged, scrub, scrub_name


def as_json_data(run: Run) -> Run:
    """The arguments only serve to recognise the run, which must not depend on `--no-mask`."""
    return run.replace(
        params=json_safe(run.params),
        arguments=mask(json_safe(run.arguments)),
        tags=json_safe(run.tags),
        project_tags=json_safe(run.project_tags),
        description=run.description and json_safe(run.description),
    )


def masked(run: Run) -> tuple[Run, list[Entry]]:
    """The run without its secrets, and an entry for each thing that held one."""
    safe = run.replace(
        params=mask(run.params),
        tags=mask(run.tags),
        project_tags=mask(run.project_tags),
        texts=[Text(step, scrub_name(name), mask_logged(name, value)) for step, name, value in run.texts],
        name=scrub(run.name),
        group=run.group and scrub(run.group),
        project=run.project and scrub(run.project),
        description=run.description and scrub(run.description, Kind.TEXT),
    )
    names = _masked_metric_names(run)
    if names:
        safe = _with_metric_names(safe, names)
    return safe, [Entry("secrets", place, fate=Fate.MASKED) for place in _places(run, safe, names)]


def _masked_metric_names(run: Run) -> dict[str, str]:
    """The masked name of each metric whose name has a secret."""
    metrics = [*run.history.series, *run.scores]
    for attempt in run.abandoned:
        metrics += attempt.history.series
    names = {name: scrub_name(name) for name in metrics}
    return {name: safe for name, safe in names.items() if safe != name}


def _with_metric_names(run: Run, names: dict[str, str]) -> Run:
    curves = Attempt(run.history, run.rounded).renamed(names)
    return run.replace(
        history=curves.history,
        rounded=curves.rounded,
        abandoned=tuple(attempt.renamed(names) for attempt in run.abandoned),
        other_axes={key: history.renamed(names) for key, history in run.other_axes.items()},
        scores={names.get(name, name): value for name, value in run.scores.items()},
    )


def _places(run: Run, safe: Run, metric_names: dict[str, str]) -> list[str]:
    """Where the run had secrets, as a note names that."""
    places = [f"the param {name}" for name in _changed(run.params, safe.params)]
    places += [f"the tag {name}" for name in _changed(run.tags | run.project_tags, safe.tags | safe.project_tags)]
    places += [f"the text {new.name}" for old, new in zip(run.texts, safe.texts, strict=True) if repr(old) != repr(new)]
    places += [f"the name {name}" for name in metric_names.values()]
    for label in ("name", "group", "project", "description"):
        if getattr(run, label) != getattr(safe, label):
            places.append(f"the {label}")
    return list(dict.fromkeys(places))


def _changed(clear: dict[str, Any], safe: dict[str, Any]) -> list[str]:
    # They are compared as text too, in which NaN equals NaN.
    return [
        name
        for name, value in safe.items()
        if name not in clear or (clear[name] != value and repr(clear[name]) != repr(value))
    ]
