"""Traces in the JSON and the protobuf of a server's API, to and from the rows that `forms` takes."""

import base64
import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from ....model import Entity
from . import forms
from .forms import Row

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_KINDS = ("feedback", "expectation", "issue")


def milliseconds(time: str | None) -> int:
    return (datetime.fromisoformat(time) - _EPOCH) // _MILLISECOND if time else 0


def _time(ms: int | None) -> str:
    return (_EPOCH + (ms or 0) * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _hex(id: str) -> str:
    return base64.b64decode(id).hex()


def info_row(info: Row) -> dict[str, Any]:
    duration = info.get("execution_duration")
    return {
        **{name: info.get(name) for name in ("client_request_id", "request_preview", "response_preview")},
        "request_id": info["trace_id"],
        "timestamp_ms": milliseconds(info.get("request_time")),
        "execution_time_ms": int(Decimal(duration.removesuffix("s")) * 1000) if duration else None,
        "status": info.get("state") or "STATE_UNSPECIFIED",
    }


def experiment_id_in(info: Row) -> str:
    return str(info.get("trace_location", {}).get("mlflow_experiment", {}).get("experiment_id", ""))


def info_json(trace: Entity, experiment_id: str, tags: dict[str, str]) -> dict[str, Any]:
    about = trace.fields["info"]
    info = trace.fields["previews"] | {
        "trace_id": trace.id,
        "trace_location": {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment_id}},
        "request_time": _time(about.get("timestamp_ms")),
        "state": about["status"].replace("TRACE_STATUS_", "STATE_"),  # as MLflow 2 spells one that is unspecified
        "trace_metadata": forms.as_text(trace.under("metadata/")),
        "tags": tags,
    }
    if "execution_time_ms" in about:
        info["execution_duration"] = f"{about['execution_time_ms'] / 1000:.3f}s"
    if "client_request_id" in about:
        info["client_request_id"] = about["client_request_id"]
    return dict(info)


def assessment_row(assessment: Row) -> dict[str, Any]:
    kind = next((kind for kind in _KINDS if kind in assessment), "unknown")
    body = assessment.get(kind) or {}
    source = assessment.get("source") or {}
    value = json.dumps(body if kind == "issue" else body.get("value"))
    error = body.get("error") or assessment.get("error")
    return {
        **{name: assessment.get(name) for name in ("assessment_id", "span_id", "rationale", "overrides")},
        **{name: source.get(name) for name in ("source_type", "source_id")},
        "name": assessment.get("assessment_name"),
        "assessment_type": kind,
        "value": (body.get("serialized_value") or {}).get("value") or value,
        "error": error,
        "assessment_metadata": assessment.get("metadata"),
        "valid": assessment.get("valid", True),
        "created_timestamp": milliseconds(assessment.get("create_time")),
        "last_updated_timestamp": milliseconds(assessment.get("last_update_time")),
        "run_id": (assessment.get("metadata") or {}).get("mlflow.assessment.sourceRunId"),
    }


def assessment_json(trace: Entity, id: str) -> dict[str, Any]:
    about = trace.fields[f"assessments/{id}"]
    details = trace.details[f"assessments/{id}"]
    kind = about["assessment_type"]
    value = about["value"]
    # Protobuf has only floats, so an integer needs this form.
    exact = {"serialized_value": {"serialization_format": "JSON_FORMAT", "value": json.dumps(value)}}
    body = {"issue": value, "expectation": exact}.get(kind, {"value": value} | exact)
    return {
        **{name: about[name] for name in ("span_id", "rationale", "overrides", "metadata", "valid") if name in about},
        "assessment_id": id,
        "assessment_name": about["name"],
        "trace_id": trace.id,
        "source": {name: about[name] for name in ("source_type", "source_id") if name in about},
        "create_time": _time(details.get("created_timestamp")),
        "last_update_time": _time(details.get("last_updated_timestamp")),
        kind: body | ({"error": about["error"]} if about["error"] else {}),
    }


def _plain(value: Row) -> Any:
    """The Python value of OpenTelemetry's `AnyValue`."""
    for kind, inner in value.items():
        if kind == "array_value":
            return [_plain(element) for element in inner.get("values", ())]
        if kind == "kvlist_value":
            return _attributes(inner.get("values"))
        return {"int_value": int, "double_value": float}.get(kind, lambda same: same)(inner)
    return None


def _attributes(pairs: Iterable[Row] | None) -> dict[str, Any]:
    return {pair.get("key", ""): _plain(pair.get("value") or {}) for pair in pairs or ()}


def _any_value(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"kvlist_value": {"values": _pairs(value)}}
    if isinstance(value, list):
        return {"array_value": {"values": [_any_value(element) for element in value]}}
    kind = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}.get(type(value))
    return {kind: value} if kind else {}


def _pairs(values: Row | None) -> list[dict[str, Any]]:
    return [{"key": key, "value": _any_value(value)} for key, value in (values or {}).items()]


def span_row(span: Row) -> dict[str, Any]:
    content = {
        **{name: span.get(name) for name in ("trace_id", "kind", "status")},
        "name": span.get("name", ""),
        "start_time_unix_nano": int(span.get("start_time_unix_nano") or 0),
        "end_time_unix_nano": int(span.get("end_time_unix_nano") or 0) or None,
        "attributes": {name: json.dumps(value) for name, value in _attributes(span.get("attributes")).items()},
        "events": [
            {"name": event.get("name", ""), "time_unix_nano": int(event.get("time_unix_nano") or 0)}
            | {"attributes": _attributes(event.get("attributes"))}
            for event in span.get("events", ())
        ],
        "links": [
            {"trace_id": f"tr-{_hex(link['trace_id'])}", "span_id": _hex(link["span_id"])}
            | {"attributes": _attributes(link.get("attributes"))}
            for link in span.get("links", ())
        ],
    }
    return {
        "span_id": _hex(span["span_id"]),
        "parent_span_id": _hex(span.get("parent_span_id", "")),
        "content": content,
    }


def _within_64_bits(value: Any) -> Any:
    """A server would store a longer integer, and then fail for everybody who searches that experiment's traces."""
    if isinstance(value, dict):
        return {key: _within_64_bits(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_within_64_bits(element) for element in value]
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value


def span_json(trace_id: str, span_id: str, span: Row) -> dict[str, Any]:
    """A span as OTLP's JSON.

    A server stores the JSON of a text, a list or a dict as it is, but takes `20` for a text.
    """
    span = _within_64_bits(dict(span))
    content = forms.span_content(span_id, span)
    scalars = {name: value for name, value in span["attributes"].items() if not isinstance(value, str | list | dict)}
    names = ("span_id", "parent_span_id", "name", "kind", "status", "start_time_unix_nano", "end_time_unix_nano")
    return {
        **{name: content[name] for name in names if content.get(name) is not None},
        "trace_id": forms.as_base64(trace_id.removeprefix("tr-")),
        "attributes": _pairs(content["attributes"] | scalars),
        "events": [event | {"attributes": _pairs(event["attributes"])} for event in content["events"]],
        "links": [
            {"trace_id": forms.as_base64(link["trace_id"][-32:]), "span_id": forms.as_base64(link["span_id"])}
            | {"attributes": _pairs(link["attributes"])}
            for link in content["links"]
        ],
    }


def otlp_request(spans: list[dict[str, Any]]) -> bytes:
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    request = ParseDict({"resource_spans": [{"scope_spans": [{"spans": spans}]}]}, ExportTraceServiceRequest())
    return bytes(request.SerializeToString())
