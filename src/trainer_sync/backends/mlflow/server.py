"""A tracking server, through its REST API."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from ...errors import PermanentError, TemporaryError
from ...model import History
from .artifacts import artifacts_at
from .http import Connection, NotFound
from .store import (
    EXPERIMENT_KIND,
    Artifacts,
    Content,
    Experiment,
    Header,
    Points,
    Store,
    Writer,
    batches,
    metric_batches,
)

T = TypeVar("T")
R = TypeVar("R")
_REQUESTS_AT_ONCE = 4


def _overlapped(function: Callable[[T], R], things: Sequence[T]) -> list[R]:
    if len(things) < 2:
        return [function(thing) for thing in things]
    from multiprocessing.pool import ThreadPool

    # Its `map` waits for every call even after one fails, so no request is in flight when the engine looks again.
    with ThreadPool(_REQUESTS_AT_ONCE) as pool:
        return pool.map(function, things, chunksize=1)


def _pairs(entries: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in entries.items()]


def _spelled(value: float) -> float | str:
    # A bare NaN gets a 200 from the server, which then stores 0.0 and drops the rest of the batch.
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _experiment(found: dict[str, Any]) -> Experiment:
    return Experiment(found["experiment_id"], found["name"], found.get("lifecycle_stage") == "deleted")


def _header(run: dict[str, Any]) -> Header:
    info = run["info"]
    return Header(
        info.get("run_id") or info["run_uuid"],
        info.get("run_name", ""),
        info.get("status", "FINISHED"),
        int(info.get("start_time", 0)) or None,
        int(info.get("end_time", 0)) or None,
        info.get("artifact_uri", ""),
        info.get("lifecycle_stage") == "deleted",
        {tag["key"]: tag.get("value", "") for tag in run.get("data", {}).get("tags", ())},
    )


class _ProxiedArtifacts:
    def __init__(self, connection: Connection, root: str) -> None:
        self._connection, self._root = connection, root

    def _below(self, folder: str) -> Iterator[tuple[str, int]]:
        listing = self._connection.call("GET", "mlflow-artifacts/artifacts", path=f"{self._root}/{folder}".rstrip("/"))
        for entry in listing.get("files", ()):
            path = folder + entry["path"]
            yield from self._below(f"{path}/") if entry.get("is_dir") else [(path, int(entry.get("file_size", 0)))]

    def sizes(self) -> dict[str, int]:
        return dict(self._below(""))

    def _endpoint(self, path: str) -> str:
        return f"/api/2.0/mlflow-artifacts/artifacts/{quote(f'{self._root}/{path}')}"

    def download(self, path: str, folder: Path) -> Path:
        import requests

        with (
            self._connection.send("GET", self._endpoint(path), stream=True) as reply,
            (folder / "file").open("wb") as file,
        ):
            try:
                file.writelines(reply.iter_content(2**20))
            except requests.RequestException as error:
                raise TemporaryError(f"The download of {path} from {self._connection.shown} broke off.") from error
        return folder / "file"

    def upload(self, path: str, local: Path) -> None:
        with local.open("rb") as file:
            self._connection.send("PUT", self._endpoint(path), data=file)


class ServerStore(Store):
    kind = "server"

    def __init__(self, uri: str) -> None:
        self._connection = Connection(uri.rstrip("/"))
        self.location = self.address = self._connection.shown

    def _call(self, method: str, endpoint: str, **body: Any) -> dict[str, Any]:
        return self._connection.call(method, f"mlflow/{endpoint}", **body)

    def _pages(self, method: str, endpoint: str, field: str, **body: Any) -> Iterator[dict[str, Any]]:
        while True:
            page = self._call(method, endpoint, **body)
            yield from page.get(field, ())
            if not page.get("next_page_token"):
                return
            body["page_token"] = page["next_page_token"]

    def experiments(self) -> list[Experiment]:
        found = self._pages("POST", "experiments/search", "experiments", max_results=1000, view_type="ALL")
        return [_experiment(experiment) for experiment in found]

    def experiment(self, name: str) -> Experiment | None:
        try:
            return _experiment(self._call("GET", "experiments/get-by-name", experiment_name=name)["experiment"])
        except NotFound:
            return None

    def runs(self, experiment: Experiment, *, watching: bool = False) -> list[Header]:
        # A page token is an offset. With deleted runs listed too, a change meanwhile can repeat a run, not hide one.
        query = {"experiment_ids": [experiment.id], "run_view_type": "ALL", "max_results": 1000}
        headers = {}
        for run in self._pages("POST", "runs/search", "runs", **query):
            header = _header(run)
            headers[header.id] = header
            if watching:
                data = run.get("data", {})
                header.logged = hash((len(data.get("params", ())), frozenset(map(repr, data.get("metrics", ())))))
        return list(headers.values())

    def header(self, run_id: str) -> Header:
        return _header(self._call("GET", "runs/get", run_id=run_id)["run"])

    def content(self, run_id: str) -> Content:
        run = self._call("GET", "runs/get", run_id=run_id)["run"]

        def points(key: str) -> Points:
            # The bulk endpoints truncate or sample, and some servers take a missing max_results for 0.
            query = {"run_id": run_id, "metric_key": key, "max_results": 25_000}
            found = [
                (int(point.get("step", 0)), int(point.get("timestamp", 0)), float(point.get("value", 0)))
                for point in self._pages("GET", "metrics/get-history", "metrics", **query)
            ]
            return Points.of(found)

        data = run.get("data", {})
        keys = list(dict.fromkeys(metric["key"] for metric in data.get("metrics", ())))
        params = {param["key"]: param.get("value", "") for param in data.get("params", ())}
        metrics = dict(zip(keys, _overlapped(points, keys), strict=True))
        datasets, models = (
            run.get("inputs", {}).get("dataset_inputs", ()),
            run.get("outputs", {}).get("model_outputs", ()),
        )
        return Content(_header(run), params, metrics, [], len(datasets), len(models))

    def registered_models(self) -> Counter[str]:
        try:
            found = self._pages("GET", "model-versions/search", "model_versions", max_results=1000)
            return Counter(version.get("run_id", "") for version in found)
        except (PermanentError, TemporaryError):  # a server may have no registry, or keep it from this user
            return Counter()

    def artifacts(self, header: Header) -> Artifacts:
        if header.artifact_uri.startswith("mlflow-artifacts:"):
            return _ProxiedArtifacts(self._connection, urlsplit(header.artifact_uri).path.strip("/"))
        return artifacts_at(header.artifact_uri)

    def writer(self) -> Writer:
        return _ServerWriter(self._call)


class _ServerWriter(Writer):
    def __init__(self, call: Callable[..., dict[str, Any]]) -> None:
        self._call = call

    def create_experiment(self, name: str) -> str:
        return str(
            self._call("POST", "experiments/create", name=name, tags=_pairs(dict([EXPERIMENT_KIND])))["experiment_id"]
        )

    def create_run(self, experiment_id: str, name: str, start_ms: int, tags: dict[str, str]) -> str:
        run = {"experiment_id": experiment_id, "run_name": name, "start_time": start_ms, "tags": _pairs(tags)}
        return _header(self._call("POST", "runs/create", **run)["run"]).id

    def log(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        for field, entries in (("params", params), ("tags", tags)):
            for batch in batches(entries):
                self._call("POST", "runs/log-batch", run_id=run_id, **{field: _pairs(batch)})

    def set_status(self, run_id: str, status: str, end_ms: int | None) -> None:
        self._call("POST", "runs/update", run_id=run_id, status=status, **{"end_time": end_ms} if end_ms else {})

    def append(self, run_id: str, history: History) -> None:
        def send(names: list[str]) -> None:
            for batch in metric_batches(history, names):
                metrics = [
                    {"key": key, "value": _spelled(value), "timestamp": time, "step": step}
                    for key, value, time, step in batch
                ]
                self._call("POST", "runs/log-batch", run_id=run_id, metrics=metrics)

        # Requests overlap across metrics, never within one, so a kill leaves a prefix of each.
        names = sorted(history.series, key=lambda name: len(history.series[name].rows))
        count = min(_REQUESTS_AT_ONCE, len(names), -(-history.points // 1000))
        _overlapped(send, [names[at::count] for at in range(count)])
