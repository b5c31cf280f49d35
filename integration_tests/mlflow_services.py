"""Services that speak MLflow's REST API, in memory and on loopback. None of them was compared with the real thing."""

import json
import math
import re
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from integration_tests.proxies import _Serving


class Refusal(Exception):
    def __init__(self, status, body):
        self.status, self.body = status, body


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        service, url = self.server, urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        endpoint = unquote(url.path).removeprefix(service.prefix).removeprefix("/api/2.0/").removeprefix("mlflow/")
        is_json = self.command != "PUT" and content.startswith(b"{")
        body = json.loads(content) if is_json else {"content": content} if content else {}
        body |= dict(parse_qsl(url.query))
        try:
            with service.lock:
                service.calls.append(endpoint)
                service.headers.append(self.headers)
                status, reply = 200, service.serve(endpoint, body, self.headers)
            service.after(endpoint, body)
        except Refusal as refusal:
            status, reply = refusal.status, refusal.body
        if status is None:  # the connection breaks
            return
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


def _pairs(entries):
    return [{"key": key, "value": value} for key, value in entries.items()]


def _entries(body, field):
    return {entry["key"]: entry["value"] for entry in body.get(field, ())}


class Service(_Serving, ThreadingHTTPServer):
    """The least that a compatible server has. It keeps a point as often as it is sent: none promises otherwise."""

    prefix, page, files = "", 25_000, "file:///nowhere"

    def __init__(self, lacks=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"http://127.0.0.1:{self.server_port}"
        self.url, self.lacks = self.host + self.prefix, set(lacks)
        self.experiments, self.runs, self.calls, self.lock = {}, {}, [], threading.Lock()
        self.headers = []
        self.after = lambda endpoint, body: None
        """Called once a request has been applied. It may raise a `Refusal`, or take its time."""

    def refuse(self, status, code, message):
        raise Refusal(status, {"error_code": code, "message": message})

    def serve(self, endpoint, body, _headers):
        handler = getattr(self, re.sub(r"\W", "_", endpoint), None)
        if "/" not in endpoint or handler is None or endpoint in self.lacks:
            self.refuse(404, "ENDPOINT_NOT_FOUND", f"No API found for {endpoint}")
        return handler(body) or {}

    def _run(self, body):
        return self.runs.get(body["run_id"]) or self.refuse(404, "RESOURCE_DOES_NOT_EXIST", "No such run")

    def _points(self, run):
        return [point for _, point in run["points"]]

    def _listed_points(self, run):
        ordered = sorted(self._points(run), key=lambda point: (point["step"], point["timestamp"]))
        return list({point["key"]: point for point in ordered}.values())

    def _shown(self, run):
        data = {"tags": _pairs(run["tags"]), "params": _pairs(run["params"]), "metrics": self._listed_points(run)}
        return {"info": run["info"], "data": data}

    def _experiment(self, experiment):
        return experiment | {"tags": _pairs(experiment["tags"])}

    def _set_tags(self, owner, tags):
        owner["tags"] |= tags

    def experiments_get_by_name(self, body):
        found = self.experiments.get(body["experiment_name"])
        return {"experiment": self._experiment(found or self.refuse(404, "RESOURCE_DOES_NOT_EXIST", "No experiment"))}

    def experiments_get(self, body):
        found = [each for each in self.experiments.values() if each["experiment_id"] == body["experiment_id"]]
        return {"experiment": self._experiment(found[0] if found else self.refuse(404, "NOT_FOUND", "No experiment"))}

    def experiments_search(self, _body):
        return {"experiments": list(map(self._experiment, self.experiments.values()))}

    def experiments_create(self, body):
        if body["name"] in self.experiments:
            self.refuse(400, "RESOURCE_ALREADY_EXISTS", "The name is taken")
        id = str(len(self.experiments) + 1)
        new = {"experiment_id": id, "name": body["name"], "lifecycle_stage": "active", "tags": _entries(body, "tags")}
        self.experiments[body["name"]] = new
        return {"experiment_id": id}

    def experiments_set_experiment_tag(self, body):
        [experiment] = [each for each in self.experiments.values() if each["experiment_id"] == body["experiment_id"]]
        self._set_tags(experiment, {body["key"]: body["value"]})

    def runs_create(self, body):
        id = uuid.uuid4().hex
        info = {key: body[key] for key in ("experiment_id", "run_name", "start_time")}
        info |= {"run_id": id, "run_uuid": id, "status": "RUNNING", "lifecycle_stage": "active"}
        info["artifact_uri"] = f"{self.files}/{body['experiment_id']}/{id}/artifacts"
        run = {"info": info, "tags": {}, "params": {}, "points": []}
        self._set_tags(run, _entries(body, "tags"))
        self.runs[id] = run
        return {"run": self._shown(run)}

    def runs_get(self, body):
        return {"run": self._shown(self._run(body))}

    def runs_search(self, body):
        runs = (run for run in self.runs.values() if run["info"]["experiment_id"] in body["experiment_ids"])
        return {"runs": list(map(self._shown, runs))}

    def runs_update(self, body):
        self._run(body)["info"] |= {key: body[key] for key in ("status", "end_time") if key in body}

    def runs_delete(self, body):
        del self.runs[body["run_id"]]

    def runs_log_batch(self, body):
        run = self._run(body)
        self._set_tags(run, _entries(body, "tags"))
        run["params"] = _entries(body, "params") | run["params"]
        run["points"] += [(time.monotonic(), point) for point in body.get("metrics", ())]

    def metrics_get_history(self, body):
        points = [point for point in self._points(self._run(body)) if point["key"] == body["metric_key"]]
        start = int(body.get("page_token") or 0)
        end = start + min(int(body.get("max_results") or self.page), self.page)
        return {"metrics": points[start:end]} | ({"next_page_token": str(end)} if end < len(points) else {})

    def curves(self):
        """Of each run, every point that is stored, in the order of arrival."""
        found = [{} for _ in self.runs]
        for curves, run in zip(found, self.runs.values(), strict=True):
            for _, point in run["points"]:
                value = float(point["value"])
                value = value * math.inf if abs(value) > 1e308 else value
                curves.setdefault(point["key"], []).append((point["step"], repr(value)))
        return found


class Databricks(Service):
    files, user = "dbfs:/databricks/mlflow-tracking", "me@example.org"

    def __init__(self, token="dapi-test", **options):
        super().__init__(**options)
        self.token, self.stored = token, {}

    def serve(self, endpoint, body, headers):
        if endpoint.startswith("/signed/"):  # a cloud's bucket
            return self.stored.update({endpoint: body["content"]}) or b"" if body else self.stored[endpoint]
        if endpoint == "/.well-known/databricks-config":
            return {"oidc_endpoint": f"{self.host}/oidc"}
        if headers.get("Authorization") != f"Bearer {self.token}":
            self.refuse(403, "PERMISSION_DENIED", "Invalid access token.")
        return super().serve(endpoint, body, headers)

    def preview_scim_v2_Me(self, _body):
        return {"userName": self.user}

    def experiments_create(self, body):
        # The reference of the Terraform provider's databricks_mlflow_experiment: a name is an absolute path.
        if not body["name"].startswith("/"):
            self.refuse(400, "INVALID_PARAMETER_VALUE", f"'{body['name']}' is no absolute path in the workspace.")
        if (folder := body["name"].rpartition("/")[0]) not in ("/Shared", f"/Users/{self.user}"):
            self.refuse(404, "RESOURCE_DOES_NOT_EXIST", f"Parent directory {folder} does not exist.")
        return super().experiments_create(body)

    # MLflow's DatabricksArtifactRepository: files go to and come from signed URLs.
    def artifacts_credentials_for_write(self, body):
        paths = body["path"] if isinstance(body["path"], list) else [body["path"]]
        signed = (f"{self.host}/signed/{body['run_id']}/{path}" for path in paths)
        return {"credential_infos": [{"signed_uri": url, "type": "AWS_PRESIGNED_URL"} for url in signed]}

    artifacts_credentials_for_read = artifacts_credentials_for_write

    def artifacts_list(self, body):
        root, folder = f"/signed/{body['run_id']}/", body.get("path", "").strip("/")
        sizes = {name.removeprefix(root): len(data) for name, data in self.stored.items() if name.startswith(root)}
        depth, found = folder.count("/") + 1 + bool(folder), {}
        for path, size in sizes.items():
            if not folder or path.startswith(f"{folder}/"):
                name = "/".join(path.split("/")[:depth])
                found[name] = {"path": name, "is_dir": name != path} | ({"file_size": size} if name == path else {})
        return {"files": list(found.values())}


class AzureML(Service):
    """The sizes are from "Service limits in Azure Machine Learning", and the wording from the reports named below."""

    prefix = "/mlflow/v1.0/subscriptions/s/resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"
    lag = 0.0

    def refuse(self, status, code, message):
        raise Refusal(status, {"Error": {"Code": "UserError", "Message": message}, "error_code": code})

    def _limit(self, field, most, size):
        if size > most:
            said = f"A field of the entity is over the size limit. FieldName={field}, Limit={most}, Size={size}."
            self.refuse(400, "INVALID_PARAMETER_VALUE", said)

    def _set_tags(self, owner, tags):
        self._limit("Tags", 50, len(owner["tags"] | tags))
        self._limit("Tags.Key/Length", 100, max(map(len, tags), default=0))
        self._limit("Tags.Value/Length", 1000, max(map(len, tags.values()), default=0))
        super()._set_tags(owner, tags)

    def _points(self, run):
        # azure-sdk-for-python 39198: points are accepted before they can be read.
        return [point for arrived, point in run["points"] if arrived <= time.monotonic() - self.lag]

    def experiments_get_by_name(self, body):
        # azure-sdk-for-python 45209: an experiment with a slash can be made, and is never found.
        return super().experiments_get_by_name({"experiment_name": body["experiment_name"].replace("/", "\0")})

    def runs_log_batch(self, body):
        # mlflow 11462, and azure-sdk-for-python 35685.
        rows = Counter(point["key"] for point in body.get("metrics", ()))
        self._limit("MetricV2Dto.Value/Count", 250, max(rows.values(), default=0))
        self._limit("Parameters", 200, len(self._run(body)["params"] | _entries(body, "params")))
        super().runs_log_batch(body)

    def metrics_get_history(self, body):
        if int(body.get("max_results", 0)) >= 1000:  # mlflow 10694
            said = f"MaxResults = {body['max_results']} is invalid: MaxResults must be less than 1000."
            self.refuse(400, "BAD_REQUEST", said)
        return super().metrics_get_history(body)


class GitLab(Service):
    """After lib/api/ml/mlflow, app/models/ml and app/services/ml/experiment_tracking in GitLab's source."""

    prefix, page = "/api/v4/projects/7/ml/mlflow", 1000
    lists_every_point = False

    def refuse(self, status, code, message):
        raise Refusal(status, {"error_code": code} if code.startswith("RESOURCE") else {"error": message})

    def _set_tags(self, owner, tags):
        if max(map(len, tags.values()), default=0) > 5000:
            self.refuse(500, "", "500 Internal Server Error")
        owner["tags"] = tags | owner["tags"]  # "duplicate errors will be ignored"

    def _listed_points(self, run):
        return self._points(run) if self.lists_every_point else super()._listed_points(run)

    def runs_log_batch(self, body):
        for at, point in enumerate(body.get("metrics", ())):
            if isinstance(point["value"], str):  # declared as a Float
                self.refuse(400, "", f"metrics[{at}][value] is invalid")
        if max(map(len, _entries(body, "params").values()), default=0) > 250:
            self.refuse(500, "", "500 Internal Server Error")
        super().runs_log_batch(body)


def behind_a_proxy(kind):
    """The same service at an address that does not tell what it is."""
    return type(kind.__name__, (kind,), {"prefix": ""})
