"""The fields of a server's replies that are carried or derived, or only say where and when it keeps a thing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .....model import Entity
from ...ledger import unknown
from ...server.rest import unknown_paths

_PAIR = "key value"
_ERROR = "error_code error_message stack_trace"
_SERIALIZED = "serialization_format value"
_ASSESSMENT = "info.assessments"
MODEL = {
    "": "info data",
    "info": "model_id experiment_id name creation_timestamp_ms last_updated_timestamp_ms artifact_uri status "
    "model_type source_run_id status_message tags registrations",
    "info.tags": _PAIR,
    "data": "params metrics",
    "data.params": _PAIR,
    "data.metrics": "key value timestamp step dataset_name dataset_digest model_id run_id",
}
REGISTERED = {
    "": "name creation_timestamp last_updated_timestamp description latest_versions tags aliases versions",
    "tags": _PAIR,
    "aliases": "alias version",
    "versions": "name version creation_timestamp last_updated_timestamp user_id current_stage description source "
    "run_id status status_message tags run_link aliases model_id model_params model_metrics",
    "versions.tags": _PAIR,
}
TRACE = {
    "": "info spans",
    "info": "trace_id client_request_id trace_location request_preview response_preview request_time "
    "execution_duration state trace_metadata assessments tags",
    _ASSESSMENT: "assessment_id assessment_name trace_id span_id source create_time last_update_time feedback "
    "expectation issue rationale error metadata overrides valid",
    f"{_ASSESSMENT}.source": "source_type source_id",
    f"{_ASSESSMENT}.feedback": "value error serialized_value",
    f"{_ASSESSMENT}.feedback.error": _ERROR,
    f"{_ASSESSMENT}.feedback.serialized_value": _SERIALIZED,
    f"{_ASSESSMENT}.expectation": "value serialized_value",
    f"{_ASSESSMENT}.expectation.serialized_value": _SERIALIZED,
    "spans": "trace_id span_id parent_span_id name kind start_time_unix_nano end_time_unix_nano attributes events "
    "links status",
    "spans.events": "time_unix_nano name attributes",
    "spans.links": "trace_id span_id attributes",
    "spans.status": "message code",
}
DATASET = {
    "": "dataset_id name tags schema profile digest created_time last_update_time created_by last_updated_by "
    "experiment_ids records",
    "records": "dataset_record_id dataset_id inputs outputs expectations tags source source_id source_type "
    "created_time last_update_time created_by last_updated_by",
}


def with_unknown(entity: Entity, reply: Mapping[str, Any], known_fields: Mapping[str, str]) -> Entity:
    paths = dict.fromkeys(unknown_paths(dict(reply), known_fields))
    return replace(entity, others=[unknown(f"the field {path} of {entity.name}") for path in paths])
