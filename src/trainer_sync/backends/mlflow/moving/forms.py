"""The one form that each kind has as an `Entity`, whichever store it was read from.

Each function takes rows as a database has them, so a server's and a folder's readers speak that language too.
"""

import base64
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ....model import Asset, Entity, Mark, Metric, Need, digest
from ....patterns import lazy_pattern
from ....privacy import mask_traced
from ..extras import EVALUATION_DATASETS, IS_PROMPT, LOGGED_MODELS, PROMPTS, REGISTERED_MODELS, SOURCE_RUN, TRACES
from ..store import Artifacts
from ..tags import MARK

Row = Mapping[str, Any]
Tags = Mapping[str, str]
LAST_VERSION = f"{MARK}.last_version"
PLACEHOLDER = f"{MARK}.placeholder"
MODEL_VERSIONS = "mlflow.modelVersions"
"""A logged model's tag, which follows from the registry."""
PROMPT_TEXT = "mlflow.prompt.text"
PROMPT_EXPERIMENTS = "_mlflow_experiment_ids"
PROMPT_SOURCE = "dummy-source"
DELETED = "Deleted_Internal"
TRACE_LOCATION = "mlflow.artifactLocation"
SPANS_LOCATION = "mlflow.trace.spansLocation"
IN_DATABASE = "TRACKING_STORE"
TOKEN_USAGE = "mlflow.trace.tokenUsage"
COST = "mlflow.trace.cost"
STATUSES = ("UNSPECIFIED", "PENDING", "READY", "FAILED")
"""Of a logged model, by their numbers in a database."""
HAS_NAMESAKE = "has_namesake"
"""Among an evaluation dataset's details: its own store has another of its name."""
_ARCHIVED = "ARCHIVE_REPO"
# A copy that has kept its id may have a suffix.
_OWNED = lazy_pattern(r"(.*/((?:m-)?[0-9a-f]{32})(?:-[0-9a-f]{4})?/artifacts)(?:/([^?]*))?(\?.*)?")


def parsed(text: Any) -> Any:
    """The value of JSON text. Anything else stays as it is."""
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        return text


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Without empty values, since one store has an empty text where another has nothing."""
    return {name: value for name, value in values.items() if value not in (None, "")}


def _under(prefix: str, values: Mapping[str, Any], without: Iterable[str] = ()) -> dict[str, Any]:
    """Tags or params as fields, without our own."""
    hidden = set(without)
    kept = sorted(key for key in values if key not in hidden and not key.startswith(MARK))
    return {f"{prefix}/{key}": "" if values[key] is None else values[key] for key in kept}


def _some(row: Row, names: str) -> dict[str, Any]:
    """Those of the columns, whose names are separated by spaces, that have a value."""
    return _given({name: row.get(name) for name in names.split()})


def last_change(*times: int | None) -> dict[str, int]:
    """An entity's `progress`, from those of its times that the store has."""
    latest = max(filter(None, times), default=None)
    return {"time": latest} if latest else {}


def files_in(artifacts: Callable[[], Artifacts]) -> list[Asset]:
    files = artifacts()
    times = files.times()
    return [
        Asset(
            kind="files", name=path, size=size, version=f"{size} {times.get(path)}", fetch=partial(files.download, path)
        )
        for path, size in sorted(files.sizes().items())
    ]


class Link(NamedTuple):
    """A run has made a model, or used it."""

    role: str
    """`outputs` or `inputs`."""
    run_id: str
    step: int


def split_name(key: str) -> str:
    """The copy of a Trainer's run has `eval/loss` for `eval_loss`, and a server links only a point that a run has."""
    return key if "/" in key else str(Metric.from_trainer_key(key))


def _point(row: Row) -> list[Any]:
    """A model's point as it is compared: its step and value, and the name and digest of its dataset."""
    value = row["metric_value"]
    number = None if value is None or math.isnan(value) else float(value)
    return [row["metric_step"], number, row.get("dataset_name") or None, row.get("dataset_digest") or None]


def logged_model(
    row: Row,
    project: str,
    params: Tags,
    tags: Tags,
    points: Iterable[Row],
    links: Iterable[Link],
    artifacts: Callable[[], Artifacts],
) -> Entity:
    run_id = row.get("source_run_id") or None
    about = {"name": row["name"], "type": row.get("model_type"), "run": run_id, "status": STATUSES[row["status"]]}
    fields = _given(about | {"status message": row.get("status_message")})
    fields |= _under("tags", tags, [MODEL_VERSIONS]) | _under("params", params)
    needs = [Need(run_id)] if run_id else []
    for link in sorted(links):
        fields[f"{link.role}/{link.run_id}"] = link.step
        needs.append(Need(link.run_id, f"{link.role}/{link.run_id}"))
    stamps: dict[str, list[Any]] = {}  # each point's key and time, which a copy may spell otherwise
    for point in sorted(points, key=lambda point: (point["metric_step"], repr(_point(point)))):
        path = f"points/{point['run_id']}/{split_name(point['metric_name'])}"
        if path not in fields:
            needs.append(Need(point["run_id"], path))
        if _point(point) not in fields.setdefault(path, []):  # a server would take the two for one
            fields[path].append(_point(point))
            stamps.setdefault(path, []).append([point["metric_name"], point["metric_timestamp_ms"]])
    return Entity(
        kind=LOGGED_MODELS,
        id=row["model_id"],
        name=f"{row['name']} ({row['model_id']})",
        identity=row["model_id"],
        fields=fields,
        details=_some(row, "name creation_timestamp_ms last_updated_timestamp_ms") | {"stamps": stamps},
        projects=(project,),
        run=run_id,
        needs=needs,
        progress=last_change(row.get("last_updated_timestamp_ms")),
        is_linked=True,
        position=row.get("creation_timestamp_ms") or 0,
        files=partial(files_in, artifacts),
        expects_files=about["status"] == "READY",
        linking_files=("MLmodel",),
        mark=Mark.loads(tags.get(MARK)),
        key=artifacts,
    )


def model_points(model: Entity, path: str) -> list[dict[str, Any]]:
    """The rows of one of its fields `points/RUN/KEY`."""
    names = ("metric_step", "metric_value", "dataset_name", "dataset_digest", "metric_name", "metric_timestamp_ms")
    pairs = zip(model.fields[path], model.details["stamps"][path], strict=True)
    return [dict(zip(names, [*point, *stamp], strict=True), run_id=path.split("/")[1]) for point, stamp in pairs]


class Owner(NamedTuple):
    """The run or the logged model among whose files a location lies."""

    id: str
    root: str
    """Where all its files are. Empty if the location does not say."""
    path: str
    """The location, from that root on."""


def owner_of(location: str) -> Owner | None:
    if match := re.fullmatch(r"(?:models:/(m-[0-9a-f]{32})|runs:/([0-9a-f]{32}))(?:/(.*))?", location):
        return Owner(match[1] or match[2], "", (match[3] or "").strip("/"))
    if match := _OWNED.fullmatch(location):
        return Owner(match[2], match[1] + (match[4] or ""), (match[3] or "").strip("/"))
    return None


def _location(version: Row) -> str:
    return version.get("storage_location") or version.get("source") or ""


def _content(version: Row, tags: Tags) -> dict[str, Any]:
    """What a version is, in words that do not depend on where a store keeps its files."""
    if tags.get(IS_PROMPT) == "true":
        return {"template": tags.get(PROMPT_TEXT, "")}
    location = _location(version)
    if owner := owner_of(location):
        return {"owner": owner.id, "path": owner.path}
    return {"uri": location}


def _version_fields(path: str, version: Row, tags: Tags) -> dict[str, Any]:
    about = _some(version, "description run_id run_link") | {"stage": version.get("current_stage") or "None"}
    return {path: _content(version, tags)} | _under(path, about) | _under(f"{path}/tags", tags, [PROMPT_TEXT])


def _live_versions(rows: Mapping[int, Row], placeholders: Sequence[int]) -> dict[int, Row]:
    """By number, in order."""
    return {
        number: rows[number]
        for number in sorted(rows)
        if number not in placeholders and rows[number].get("current_stage") != DELETED
    }


def _registry_progress(rows: Iterable[Row], highest: int | None) -> dict[str, int]:
    """`highest` is None for a store that hides deleted versions, since it would shrink there."""
    progress = last_change(*(row.get("last_updated_time") for row in rows))
    return progress if highest is None else progress | {"number": highest}


def registered_model(
    row: Row,
    tags: Tags,
    aliases: Mapping[str, Any],
    versions: Sequence[tuple[Row, Tags]],
    project_named: Callable[[str], str | None],
    *,
    lists_deleted: bool = False,
) -> Entity:
    """`versions` may have deleted ones, whose numbers are never given again. With `lists_deleted`, it has them all."""
    rows = {int(version["version"]): version for version, _ in versions}
    tags_by_number = {int(version["version"]): version_tags for version, version_tags in versions}
    highest = max([*rows, int(tags.get(LAST_VERSION) or 0)])
    placeholders = sorted(number for number in rows if PLACEHOLDER in tags_by_number[number])
    live = _live_versions(rows, placeholders)
    fields = {"name": row["name"]} | _under("aliases", {alias: int(number) for alias, number in aliases.items()})
    fields |= _some(row, "description") | _under("tags", tags, [PROMPT_EXPERIMENTS])
    details = _some(row, "creation_time last_updated_time")
    for number, version in reversed(live.items()):  # the newest first, since a mark remembers only so many fields
        path = f"versions/{number}"
        fields |= _version_fields(path, version, tags_by_number[number])
        details[path] = _some(version, "creation_time last_updated_time user_id status status_message")
    fields |= {f"numbers/{number}": True for number in range(highest, 0, -1)}
    projects = (project_named(id) for id in tags.get(PROMPT_EXPERIMENTS, "").split(",") if id)
    locations = {number: _location(version) for number, version in live.items()}
    return Entity(
        kind=PROMPTS if tags.get(IS_PROMPT) == "true" else REGISTERED_MODELS,
        id=row["name"],
        name=row["name"],
        # Another team's model of this name was made at another time.
        identity=digest([row["name"], row.get("creation_time")]),
        birth=str(row["creation_time"]) if row.get("creation_time") else None,
        fields=fields,
        details=details,
        projects=tuple(filter(None, projects)),
        # An archive keeps a deleted one too, and the name is then the newer one's.
        position=-(row.get("creation_time") or 0),
        essential=[f"versions/{number}" for number in live],
        births=_given({f"versions/{number}": version.get("creation_time") for number, version in live.items()}),
        progress=_registry_progress([row, *rows.values()], highest if lists_deleted else None),
        mark=Mark.loads(tags.get(MARK)),
        key=Registered(highest, placeholders, locations, tags.get(PROMPT_EXPERIMENTS, "")),
    )


class Registered(NamedTuple):
    """The key of a registered model or a prompt."""

    highest: int
    """The highest version number that is known to be used up."""
    placeholders: list[int]
    locations: dict[int, str]
    """Where each version's files are."""
    experiment_ids: str
    """The value of `PROMPT_EXPERIMENTS`."""


def version_numbers(entity: Entity) -> list[int]:
    return sorted(int(rest) for rest in entity.under("versions/") if rest.isdecimal())


def version_tags(entity: Entity, number: int) -> dict[str, str]:
    template = entity.fields[f"versions/{number}"].get("template")
    return entity.under(f"versions/{number}/tags/") | ({} if template is None else {PROMPT_TEXT: template})


def with_experiments(held: Entity | None, ids: Iterable[str]) -> str:
    """The value of `PROMPT_EXPERIMENTS` that has these ids too."""
    held_ids = held.key.experiment_ids.split(",") if held else []
    return f",{','.join(dict.fromkeys(filter(None, [*held_ids, *ids])))},"


def _span(content: Row, parent_id: str | None) -> dict[str, Any]:
    """A span in our form, from `Span.to_dict`, whose attributes are JSON text."""
    status = content.get("status") or {}
    code = status.get("code") or "UNSET"
    return {name: value for name, value in content.items() if name != "span_id"} | {
        "parent_span_id": parent_id or None,
        "kind": content.get("kind") or "SPAN_KIND_INTERNAL",
        "status": {"code": f"STATUS_CODE_{code.removeprefix('STATUS_CODE_')}", "message": status.get("message") or ""},
        "attributes": {name: parsed(value) for name, value in (content.get("attributes") or {}).items()},
        "events": [event | {"attributes": event.get("attributes") or {}} for event in content.get("events") or ()],
        "links": [link | {"attributes": link.get("attributes") or None} for link in content.get("links") or ()],
    }


def as_base64(hex_id: str) -> str:
    return base64.b64encode(bytes.fromhex(hex_id)).decode()


def span_content(span_id: str, span: Row) -> dict[str, Any]:
    """The inverse of `_span`."""
    return dict(span) | {
        "span_id": as_base64(span_id),
        "parent_span_id": span["parent_span_id"] and as_base64(span["parent_span_id"]),
        "attributes": {name: json.dumps(value, ensure_ascii=False) for name, value in span["attributes"].items()},
    }


def _assessment(row: Row) -> dict[str, Any]:
    about = _some(row, "name assessment_type source_type source_id span_id rationale overrides")
    error, metadata = (parsed(row.get(name)) or {} for name in ("error", "assessment_metadata"))
    return about | {
        "value": parsed(row["value"]),
        "valid": bool(row["valid"]),
        "error": _given(error),
        "metadata": {name: str(value) for name, value in metadata.items()},
    }


def trace(
    row: Row,
    project: str,
    tags: Tags,
    metadata: Tags,
    spans: Iterable[Row],
    assessments: Iterable[Row],
    links: Iterable[str],
    files_at: Callable[[str], Artifacts],
    *,
    is_listing_cheap: bool,
) -> Entity:
    """`links` are `runs/ID` and `prompts/NAME/VERSION`. A span's `content` is a dict."""
    run_id = metadata.get(SOURCE_RUN)
    fields: dict[str, Any] = {
        "info": _some(row, "timestamp_ms execution_time_ms status client_request_id"),
        "previews": _some(row, "request_preview response_preview"),
    }
    fields |= _under("tags", tags, [TRACE_LOCATION, SPANS_LOCATION])
    fields |= _under(
        "metadata", {key: parsed(value) if key in (TOKEN_USAGE, COST) else value for key, value in metadata.items()}
    )
    fields |= {link: True for link in sorted(links) if link != f"runs/{run_id}"}
    details = {}
    assessments = sorted(
        assessments, key=lambda assessment: (assessment["created_timestamp"], assessment["assessment_id"])
    )
    when_deleted = {}
    for assessment in assessments:
        path = f"assessments/{assessment['assessment_id']}"
        fields[path] = _assessment(assessment)
        if assessment.get("overrides"):  # a withdrawn override stays in the copy, but must not count any longer
            when_deleted[path] = {"valid": False}
        details[path] = _some(assessment, "created_timestamp last_updated_timestamp run_id")
    contents = {f"spans/{span['span_id']}": _span(span["content"], span["parent_span_id"]) for span in spans}
    artifacts = partial(files_at, tags.get(TRACE_LOCATION, ""))
    has_rows = tags.get(SPANS_LOCATION) == IN_DATABASE
    may_have_files = is_listing_cheap or not has_rows or "mlflow-attachment:" in json.dumps(contents)
    return Entity(
        kind=TRACES,
        id=row["request_id"],
        name=row["request_id"],
        identity=row["request_id"],
        fields=fields | dict(sorted(contents.items())),
        details=details,
        when_deleted=when_deleted,
        projects=(project,) if project else (),
        run=run_id,
        needs=[Need(path.removeprefix("runs/"), path) for path in fields if path.startswith("runs/")],
        files=partial(files_in, artifacts) if may_have_files and TRACE_LOCATION in tags else tuple,
        expects_files=not has_rows,
        problem="its spans are in a server's trace archive" if tags.get(SPANS_LOCATION) == _ARCHIVED else None,
        mark=Mark.loads(tags.get(MARK)),
        key=artifacts,
    )


def as_text(values: Mapping[str, Any]) -> dict[str, str]:
    """A trace's metadata with each value as text."""
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}


def input_hash(inputs: Any) -> str:
    """MLflow's, by which records merge."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def _record_path(record: Row) -> str:
    """An archive stores the path, and a weak password could be guessed from a hash of the inputs that have it."""
    inputs = {"inputs": without_mask_numbers(record.get("inputs") or {})}
    has_secret = mask_traced(inputs) != inputs
    hashed = digest(record["dataset_record_id"]) if has_secret else record["input_hash"]
    return f"records/{hashed[:16]}"


def without_mask_numbers(inputs: Any) -> Any:
    """With `***` for `***#2`, by which a copy tells apart two records that differ only in a secret."""
    return json.loads(re.sub(r"\*\*\*#\d+", "***", json.dumps(inputs)))


def evaluation_dataset(row: Row, projects: Iterable[str], tags: Tags, records: Iterable[Row]) -> Entity:
    """A record's `outputs` are as a client gets them."""
    fields = {"name": row["name"]} | _under("tags", tags)
    details = _some(row, "schema profile digest created_time last_update_time created_by last_updated_by")
    for record in records:
        path = _record_path(record)
        fields[path] = {name: record.get(name) or {} for name in ("inputs", "expectations", "tags", "source")}
        fields[path]["outputs"] = record.get("outputs")
        details[path] = _some(record, "dataset_record_id created_time last_update_time created_by last_updated_by")
    return Entity(
        kind=EVALUATION_DATASETS,
        id=row["dataset_id"],
        name=row["name"],
        identity=row["dataset_id"],
        fields=fields,
        details=details,
        projects=tuple(sorted(projects)),
        progress=last_change(row.get("last_update_time")),
        is_linked=True,
        mark=Mark.loads(tags.get(MARK)),
    )


def dataset_origin(dataset_id: str, tags: Tags) -> str:
    """A dataset's origin, without reading its records."""
    return evaluation_dataset({"dataset_id": dataset_id, "name": ""}, (), tags, ()).origin
