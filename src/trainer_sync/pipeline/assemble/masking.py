"""Masks the secrets in a run's params, labels, names and logged text."""

from typing import Any

from ...model import Entry, Fate, Run, Text
from ...model.values import json_safe
from ...privacy import Kind, mask, mask_logged, scrub, scrub_name


def as_json_data(run: Run) -> Run:
    """The arguments only serve to recognise the run, which must not depend on `--no-mask`."""
    return run.but(
        params=json_safe(run.params),
        arguments=mask(json_safe(run.arguments)),
        tags=json_safe(run.tags),
        project_tags=json_safe(run.project_tags),
        description=run.description and json_safe(run.description),
    )


def masked(run: Run) -> tuple[Run, list[Entry]]:
    """The run without its secrets, and an entry for each thing that held one."""
    metrics = [*run.history.series, *run.scores, *(name for it in run.abandoned for name in it.history.series)]
    names = {name: hidden for name in metrics if (hidden := scrub_name(name)) != name}
    safe = run.but(
        params=mask(run.params),
        tags=mask(run.tags),
        project_tags=mask(run.project_tags),
        texts=[Text(step, scrub_name(name), mask_logged(name, value)) for step, name, value in run.texts],
        name=scrub(run.name),
        group=run.group and scrub(run.group),
        project=run.project and scrub(run.project),
        description=run.description and scrub(run.description, Kind.TEXT),
    )
    if names:
        safe = safe.but(
            history=run.history.renamed(names),
            abandoned=tuple(attempt.renamed(names) for attempt in run.abandoned),
            other_axes={key: history.renamed(names) for key, history in run.other_axes.items()},
            scores={names.get(name, name): value for name, value in run.scores.items()},
            rounded=tuple(it._replace(metric=it.metric and names.get(it.metric, it.metric)) for it in run.rounded),
        )
    places = [
        *(f"the param {name}" for name in _changed(run.params, safe.params)),
        *(f"the tag {name}" for name in _changed(run.tags | run.project_tags, safe.tags | safe.project_tags)),
        *(f"the text {new.name}" for old, new in zip(run.texts, safe.texts, strict=True) if repr(old) != repr(new)),
        *(f"the name {name}" for name in names.values()),
        *(f"the {it}" for it in ("name", "group", "project", "description") if getattr(run, it) != getattr(safe, it)),
    ]
    return safe, [Entry("secrets", place, fate=Fate.MASKED) for place in dict.fromkeys(places)]


def _changed(clear: dict[str, Any], safe: dict[str, Any]) -> list[str]:
    # They are compared as text too, in which NaN equals NaN.
    return [
        name for name, it in safe.items() if name not in clear or (clear[name] != it and repr(clear[name]) != repr(it))
    ]
