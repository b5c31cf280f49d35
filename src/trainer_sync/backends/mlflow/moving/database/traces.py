"""Writes traces into a database, with the columns that MLflow derives when it stores one, and by which it searches."""

import json
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sql

from .....model import Change, Entity
from ...database.locations import Locations
from ...tags import MARK
from .. import forms
from ..forms import Row
from .tables import COSTS, PROMOTED, SESSION, TOKENS, TRACE_NAME, Tables

_INFO = ("timestamp_ms", "execution_time_ms", "status", "client_request_id", "request_preview", "response_preview")
# In the order in which they refer to each other, each with the columns that tell one row from another.
_KEYS = {
    "trace_tags": ("request_id", "key"),
    "trace_request_metadata": ("request_id", "key"),
    "trace_metrics": ("request_id", "key"),
    "spans": ("trace_id", "span_id"),
    "span_metrics": ("trace_id", "span_id", "key"),
    "assessments": ("trace_id", "assessment_id"),
    "entity_associations": ("source_type", "source_id", "destination_type", "destination_id"),
}
_LINKS = {"runs/": "run", "prompts/": "prompt_version"}


def _amounts(values: Any, names: Sequence[str]) -> dict[str, Any]:
    amounts = values if isinstance(values, dict) else {}
    return {name: amounts[name] if _is_number(amounts.get(name)) else None for name in names}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def _info(trace: Entity) -> dict[str, Any]:
    about = trace.fields["info"] | trace.fields["previews"]
    metadata = trace.under("metadata/")
    row = {name: about.get(name) for name in _INFO}
    row |= {"trace_name": trace.fields.get(f"tags/{TRACE_NAME}"), "session_id": metadata.get(SESSION)}
    for key, columns in PROMOTED.items():
        row |= _amounts(metadata.get(key), columns)
    return row


def _span(span_id: str, span: Row) -> dict[str, Any]:
    attributes = span["attributes"]
    names = {"type": "mlflow.spanType", "model_name": "mlflow.llm.model", "model_provider": "mlflow.llm.provider"}
    labels = {}
    for column, name in names.items():
        value = attributes.get(name)
        labels[column] = value[:500] if isinstance(value, str) else None
    labels["type"] = labels["type"] or "UNKNOWN"
    # A search of the spans' text looks for the characters themselves.
    content = json.dumps(forms.span_content(span_id, span), ensure_ascii=False)
    return {
        "span_id": span_id,
        **{name: span.get(name) for name in ("parent_span_id", "name", "start_time_unix_nano", "end_time_unix_nano")},
        **labels,
        **_amounts(attributes.get("mlflow.llm.cost"), COSTS),
        "status": span["status"]["code"].removeprefix("STATUS_CODE_"),
        "content": content.encode(errors="backslashreplace").decode(),
    }


def _aggregate(value: Any) -> float | None:
    if isinstance(value, str):
        return {"yes": 1.0, "no": 0.0}.get(value.strip().lower())
    return float(value) if isinstance(value, bool) or _is_number(value) else None


def _assessment(assessment: Row, details: Row) -> dict[str, Any]:
    plain = ("name", "assessment_type", "source_type", "source_id", "span_id", "rationale", "overrides", "valid")
    error = assessment["error"]
    metadata = assessment["metadata"]
    value = assessment["value"]
    return {
        **{name: assessment.get(name) for name in plain},
        **{name: details.get(name) for name in ("created_timestamp", "last_updated_timestamp", "run_id")},
        "value": json.dumps(value),
        "error": json.dumps(dict.fromkeys(("error_code", "error_message", "stack_trace")) | error) if error else None,
        "assessment_metadata": json.dumps(metadata) if metadata else None,
        "aggregate_value": _aggregate(value),
        "is_numeric_value": _is_number(value),
    }


def _assessments(change: Change) -> Iterator[dict[str, Any]]:
    trace = change.entity
    details = {**(change.held.details if change.held else {}), **trace.details}  # the source may have deleted one
    for key, assessment in change.under("assessments/").items():
        about = {"assessment_id": key, "trace_timestamp_ms": trace.fields["info"].get("timestamp_ms")}
        yield about | _assessment(assessment, details[f"assessments/{key}"])


def _parts(change: Change, experiment_id: int, location: str | None, *, has_columns: bool) -> Iterator[tuple[str, Row]]:
    """The rows to write besides that of `trace_info`, each with its table."""
    trace = change.entity
    id = change.entity.id
    assert trace.mark
    tags = change.under("tags/") | {MARK: trace.mark.dumps()}
    metadata = forms.as_text(change.under("metadata/"))
    if location:
        tags |= {forms.TRACE_LOCATION: location, forms.SPANS_LOCATION: "ARTIFACT_REPO"}
    if change.under("spans/"):
        tags[forms.SPANS_LOCATION] = forms.IN_DATABASE
    elif not trace.expects_files:
        tags.pop(forms.SPANS_LOCATION, None)
    if has_columns:
        tags.pop(TRACE_NAME, None)
        metadata = {key: value for key, value in metadata.items() if key not in (SESSION, *PROMOTED)}
    else:
        tokens = _amounts(change.under("metadata/").get(forms.TOKEN_USAGE), TOKENS)
        yield from (
            ("trace_metrics", {"request_id": id, "key": key, "value": count}) for key, count in tokens.items() if count
        )
    for table, values in (("trace_tags", tags), ("trace_request_metadata", metadata)):
        yield from ((table, {"request_id": id, "key": key, "value": value}) for key, value in values.items())

    owner = {"trace_id": id, "experiment_id": experiment_id}
    for span_id, span in change.under("spans/").items():
        row = owner | _span(span_id, span)
        yield "spans", row
        for key in COSTS:
            if not has_columns and row[key] is not None:
                yield "span_metrics", {"trace_id": id, "span_id": span_id, "key": key, "value": row[key]}
    yield from (("assessments", owner | row) for row in _assessments(change))
    for prefix, kind in _LINKS.items():
        for target in change.under(prefix):
            link = {"source_type": "trace", "source_id": id, "destination_type": kind, "destination_id": target}
            made = {"association_id": uuid.uuid4().hex, "created_time": int(time.time() * 1000)}
            yield "entity_associations", link | made


def put(
    connection: sql.Connection,
    tables: Tables,
    locations: Locations,
    changes: Sequence[Change],
    experiments: Mapping[str, int],
) -> None:
    has_columns = "trace_name" in tables.get(connection, "trace_info").c
    infos = []
    rows = defaultdict[str, list[Row]](list)
    for change in changes:
        trace = change.entity
        experiment_id = experiments[change.entity.projects[0]]
        location = None
        if change.held and change.held.projects != trace.projects:  # another experiment has it, and keeps it
            continue
        if change.held:
            tables.update(connection, "trace_info", {"request_id": trace.id}, _info(trace))
        else:
            infos.append(
                {"request_id": trace.id, "experiment_id": experiment_id, "db_payload_generation": 1} | _info(trace)
            )
            location = locations.in_experiment(connection, experiment_id, "traces", trace.id, has_old_id=True)
        for table, row in _parts(change, experiment_id, location, has_columns=has_columns):
            if change.held:
                tables.delete(connection, table, {column: row[column] for column in _KEYS[table]})
            rows[table].append(row)
    tables.insert(connection, "trace_info", infos)
    for table in _KEYS:
        tables.insert(connection, table, rows[table])
    for change in changes:
        _invalidate_overridden(connection, tables, change)


def _invalidate_overridden(connection: sql.Connection, tables: Tables, change: Change) -> None:
    """An override also counts against an assessment that is not written, since somebody has edited the copy's."""
    written = change.under("assessments/")
    for assessment in written.values():
        overridden = assessment.get("overrides")
        if overridden and assessment["valid"] and overridden not in written:
            which = {"trace_id": change.entity.id, "assessment_id": overridden}
            tables.update(connection, "assessments", which, {"valid": False})
