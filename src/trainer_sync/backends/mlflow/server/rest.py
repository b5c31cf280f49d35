"""The REST API of a tracking server, and what is known of the service behind it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ....errors import TemporaryError
from ....model.note import Level
from ....patterns import lazy_pattern
from ....toolkit.waiting import call_in_threads
from ..limits import MLFLOW, RECOGNISED_LATER, Service, service_at, service_saying
from ..store import Experiment, Header, NotFound, Points
from ..tags import MANIFEST, REVISION, SERVICE, current
from .http import Connection, Refused, Unsupported

T = TypeVar("T")
R = TypeVar("R")
REQUESTS_AT_ONCE = 4
V3 = "/api/3.0/mlflow/"
"""Begins an endpoint that MLflow 3 has added."""
# What is read, and what only says where, since when and for how long this server keeps the experiment.
_EXPERIMENT_FIELDS = (
    "experiment_id name lifecycle_stage tags artifact_location creation_time last_update_time workspace "
    "effective_trace_archival_retention"
)
# How an MLflow that keeps its runs in a folder, or that was started without a feature, says so.
_NO_SUCH_FEATURE = lazy_pattern(r"not supported with FileStore|functionality is unavailable")


def overlapped(function: Callable[[T], R], things: Sequence[T]) -> list[R]:
    """`map`, with a few calls at a time."""
    if len(things) < 2:
        return [function(thing) for thing in things]
    # This waits for every call, so no request is in flight when the engine looks again after a failure.
    return call_in_threads(function, things, REQUESTS_AT_ONCE)


def entries(owner: dict[str, Any], field: str) -> dict[str, str]:
    """A reply's list of params or tags, as a dict."""
    return {entry["key"]: entry.get("value") or "" for entry in owner.get(field) or ()}


def unknown_fields(reply: dict[str, Any], known_fields: str) -> list[str]:
    """The reply's fields that have a value, apart from the names in `known_fields`."""
    return [
        name for name, value in reply.items() if name not in known_fields.split() and value not in (None, "", [], {})
    ]


def unknown_paths(part: Any, known_fields: Mapping[str, str], path: str = "") -> Iterator[str]:
    """The dotted paths of a reply's unknown fields.

    `known_fields` has the names in each part of the reply, by its path. A part that it lacks is not looked into.
    """
    if path not in known_fields:
        return
    if isinstance(part, list):
        for element in part:
            yield from unknown_paths(element, known_fields, path)
    elif isinstance(part, dict):
        prefix = f"{path}." if path else ""
        yield from (prefix + name for name in unknown_fields(part, known_fields[path]))
        for name, inner in part.items():
            yield from unknown_paths(inner, known_fields, prefix + name)


def experiment_from(reply: dict[str, Any]) -> Experiment:
    return Experiment(
        id=str(reply["experiment_id"]),
        name=reply["name"],
        deleted=reply.get("lifecycle_stage") == "deleted",
        tags=entries(reply, "tags"),
        unknown_fields=tuple(unknown_fields(reply, _EXPERIMENT_FIELDS)),
        created_ms=int(reply.get("creation_time") or 0),
        updated_ms=int(reply.get("last_update_time") or 0),
    )


def header_from(run: dict[str, Any]) -> Header:
    info = run["info"]
    data = run.get("data", {})
    return Header(
        id=info.get("run_id") or info["run_uuid"],
        experiment_id=str(info.get("experiment_id", "")),
        name=info.get("run_name") or "",
        status=info.get("status", "FINISHED"),
        start_ms=int(info.get("start_time") or 0) or None,
        end_ms=int(info.get("end_time") or 0) or None,
        artifact_uri=info.get("artifact_uri") or "",
        deleted=info.get("lifecycle_stage") == "deleted",
        tags=current(entries(data, "tags")),
        fields={"user_id": info.get("user_id")},
        output_dir=entries(data, "params").get("output_dir"),
    )


def points_from(metrics: Iterable[dict[str, Any]]) -> Points:
    """A zero may be left out. Only GitLab has nulls: a step that was not given, and a value that JSON cannot spell."""
    points = []
    for point in metrics:
        step = int(point.get("step") or 0)
        time_ms = int(point.get("timestamp") or 0)
        value = point.get("value", 0)
        points.append((step, time_ms, math.nan if value is None else float(value)))
    return Points.of(points)


class Api:
    def __init__(self, uri: str, timeout: Callable[[], float | None]) -> None:
        self.connection = Connection(uri, timeout)
        self.timeout = timeout
        self.service = self._service_by_address = service_at(uri)
        self._missing_endpoints: set[str] = set()
        self.caveats: dict[str, Level] = {}
        """In the order in which they were found."""

    @property
    def service_tags(self) -> dict[str, str]:
        """Tags by which a later push or `verify` knows the service without being refused first."""
        return {} if self.service.name == self._service_by_address.name else {SERVICE: self.service.name}

    def _recognise(self, service: Service | None) -> None:
        if service and self.service.name == MLFLOW.name:
            self.service = service
            if service.caveat:
                self.caveats[service.caveat] = "remark"

    def learn_that_tags_stay(self) -> None:
        """The server has turned out to keep a tag's first value, and so is not MLflow's own."""
        self.service = replace(self.service, overwrites_tags=False, drops_repeats=False)

    def call(self, method: str, endpoint: str, **body: Any) -> dict[str, Any]:
        before = self.service.name
        try:
            return self.connection.call(method, endpoint if endpoint.startswith(V3) else f"mlflow/{endpoint}", **body)
        except Refused as refusal:
            self._recognise(service_saying(str(refusal)))
            if self.service.name != before:  # the engine plans again, within this service's limits
                raise TemporaryError(f"{refusal} Run the same command again.") from refusal
            raise

    def pages(self, method: str, endpoint: str, field: str, **body: Any) -> Iterator[dict[str, Any]]:
        """The items of the list `field`, from all pages."""
        while True:
            page = self.call(method, endpoint, **body)
            yield from page.get(field) or ()
            if not page.get("next_page_token"):
                return
            body["page_token"] = page["next_page_token"]

    def optional(self, method: str, endpoint: str, field: str, **body: Any) -> Iterator[dict[str, Any]]:
        """`pages`, for a listing that not every server has. Any other refusal or failure raises."""
        if endpoint in self._missing_endpoints:
            return
        has_begun = False
        try:
            for record in self.pages(method, endpoint, field, **body):
                has_begun = True
                yield record
        except NotFound:  # that may be about one experiment, so the endpoint is asked again
            if has_begun:
                raise
        except Refused as error:
            lacks_endpoint = isinstance(error, Unsupported) or _NO_SUCH_FEATURE.search(str(error))
            if has_begun or not lacks_endpoint:
                raise
            self._missing_endpoints.add(endpoint)

    def experiment(self, name: str) -> Experiment | None:
        try:
            return experiment_from(self.call("GET", "experiments/get-by-name", experiment_name=name)["experiment"])
        except NotFound:
            return None

    def experiment_with_id(self, id: str) -> Experiment | None:
        try:
            return experiment_from(self.call("GET", "experiments/get", experiment_id=id)["experiment"])
        except NotFound:
            return None

    def search(self, experiment_id: str, **body: Any) -> Iterator[dict[str, Any]]:
        # A page token is an offset. With deleted runs listed too, a change meanwhile can repeat a run, not hide one.
        query = {"experiment_ids": [experiment_id], "run_view_type": "ALL", "max_results": self.service.runs_a_page}
        return self.pages("POST", "runs/search", "runs", **query, **body)

    def mentioning(self, experiment_id: str, fingerprint: str) -> list[Header]:
        """The runs whose manifest has this fingerprint."""
        try:
            runs = list(self.search(experiment_id, filter=f"tags.`{MANIFEST}` LIKE '%{fingerprint}%'"))
        except Refused:
            runs = list(self.search(experiment_id))
        # GitLab ignores the filter.
        return [header for header in map(header_from, runs) if fingerprint in header.tags.get(MANIFEST, "")]

    def run(self, run_id: str) -> dict[str, Any]:
        run: dict[str, Any] = self.call("GET", "runs/get", run_id=run_id)["run"]
        tags = header_from(run).tags
        self._recognise(RECOGNISED_LATER.get(tags.get(SERVICE, "")))
        if REVISION in tags:
            self.learn_that_tags_stay()
        return run

    def history(self, run_id: str, key: str) -> Points:
        # The bulk endpoints truncate or sample, and some servers take a missing max_results for 0.
        query = {"run_id": run_id, "metric_key": key, "max_results": self.service.points_a_page}
        return points_from(self.pages("GET", "metrics/get-history", "metrics", **query))
