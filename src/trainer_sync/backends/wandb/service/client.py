"""The requests of the W&B service that are used here. Each is one that the SDK sends too, with fewer fields.

The SDK itself needs three times as many queries for a run, hides rate limits and refusals, and cannot say at which
line a row goes. A test holds each field and argument here against what the SDK sends.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ....contract import HasTimeout
from ....errors import PermanentError
from ....model import INDEX, Content
from .. import layout
from ..login import Settings
from .connection import Connection

_FIELDS = """id name displayName state config summaryMetrics systemMetrics tags notes group sweepName jobType
    createdAt heartbeatAt historyLineCount eventsLineCount logLineCount"""
PAGE = "pageInfo { endCursor hasNextPage }"


def run_query(name: str, variables: str, fields: str, project_fields: str = "") -> str:
    return f"""query {name}($entity: String!, $project: String!, $name: String!{variables}) {{
        project(name: $project, entityName: $entity) {{ run(name: $name) {{ {fields} }} {project_fields} }} }}"""


_PROJECTS = f"""query GetProjects($entity: String, $cursor: String) {{
    models(entityName: $entity, after: $cursor, first: 200) {{ edges {{ node {{ name }} }} {PAGE} }} }}"""
_RUNS = f"""query Runs($entity: String!, $project: String!, $cursor: String, $perPage: Int) {{
    project(name: $project, entityName: $entity) {{
        runs(after: $cursor, first: $perPage, order: "+created_at") {{
            edges {{ node {{ {_FIELDS} }} }} {PAGE} }} }} }}"""
_ONE_RUNS_FIELDS = f"{_FIELDS} historyKeys commit user {{ name username }}"
_RUN = run_query("Run", "", _ONE_RUNS_FIELDS)
_SOURCE_RUN = run_query(
    "Run",
    "",
    f"""{_ONE_RUNS_FIELDS} outputArtifacts(first: 500) {{ edges {{ node {{ artifactType {{ name }} }} }} }}
        files(names: ["wandb-summary.json"], first: 1) {{ edges {{ node {{ sizeBytes url(upload: false) }} }} }}""",
)
_TWO_RUNS = run_query(
    "Run", ", $other: String!", f"{_FIELDS} historyKeys", f"other: run(name: $other) {{ {_FIELDS} historyKeys }}"
)
_ROWS = run_query(
    "HistoryPage",
    ", $minStep: Int64!, $maxStep: Int64!, $pageSize: Int!",
    "history(minStep: $minStep, maxStep: $maxStep, samples: $pageSize)",
)
_SAMPLE = run_query("RunFullHistory", ", $samples: Int", "history(samples: $samples)")
_EXPORTS = run_query("RunParquetHistory", "", 'parquetHistory(liveKeys: ["_step"]) { parquetUrls }')
_FILES = run_query(
    "RunFiles",
    ", $cursor: String, $fileNames: [String] = []",
    f"""files(names: $fileNames, after: $cursor, first: 500) {{
        edges {{ node {{ name sizeBytes md5 url(upload: false) }} }} {PAGE} }}""",
)
_UPSERT = f"""mutation UpsertBucket($id: String, $entity: String, $project: String, $name: String, $displayName: String,
        $notes: String, $groupName: String, $jobType: String, $tags: [String!], $config: JSONString,
        $summaryMetrics: JSONString) {{
    upsertBucket(input: {{ id: $id, entityName: $entity, modelName: $project, name: $name, displayName: $displayName,
        notes: $notes, groupName: $groupName, jobType: $jobType, tags: $tags, config: $config,
        summaryMetrics: $summaryMetrics }}) {{ inserted bucket {{ {_FIELDS} }} }} }}"""
_DELETE = "mutation DeleteRun($id: ID!) { deleteRun(input: { id: $id }) { clientMutationId } }"
_NEW_FILES = """mutation CreateRunFiles($entity: String!, $project: String!, $run: String!, $files: [String!]!) {
    createRunFiles(input: { entityName: $entity, projectName: $project, runName: $run, files: $files }) {
        uploadHeaders files { name uploadUrl } } }"""

_FILES_A_QUERY = 200
_MOST_SAMPLES = 2**31 - 1


def header_lines(lines: Sequence[str] | None) -> dict[str, str]:
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines or ())}


class NoProject(PermanentError):
    """The entity has no project of that name."""


class RunPath(NamedTuple):
    entity: str
    project: str
    name: str
    """The run's id."""

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def stream(self) -> str:
        """Where rows, heartbeats and the end are posted."""
        return f"/files/{'/'.join(quote(part, safe='') for part in self)}/file_stream"


@dataclass
class Header:
    """A run on the service, without its rows."""

    node: dict[str, Any]

    @property
    def id(self) -> str:
        return str(self.node["name"])

    @property
    def name(self) -> str:
        return self.node["displayName"] or self.id

    @property
    def labels(self) -> list[str]:
        return self.node["tags"] or []

    @property
    def lines(self) -> int:
        """The number of rows, which the service updates some seconds after it accepts them."""
        return self.node["historyLineCount"] or 0

    @property
    def expected_lines(self) -> int:
        """The number of rows, or the higher one that a copy's description gives."""
        return max(self.lines, layout.row_count(layout.description_in(self.config) or {}) or 0)

    @property
    def next_step(self) -> int:
        last = self.parsed("historyKeys").get("lastStep")
        return max(self.expected_lines, 0 if last is None else int(last) + 1)

    @property
    def config(self) -> dict[str, Any]:
        entries = self.parsed("config").items()
        return {
            key: entry["value"] if isinstance(entry, dict) and "value" in entry else entry for key, entry in entries
        }

    @property
    def summary(self) -> dict[str, Any]:
        return self.parsed("summaryMetrics")

    @property
    def artifact_types(self) -> list[str]:
        edges = (self.node.get("outputArtifacts") or {}).get("edges", ())
        return [edge["node"]["artifactType"]["name"] for edge in edges if edge["node"]]

    @property
    def summary_url(self) -> str | None:
        """The address of the run's `wandb-summary.json`, if it has one and was fetched with `artifacts=True`."""
        nodes = (edge["node"] for edge in (self.node.get("files") or {}).get("edges", ()))
        return next((node["url"] for node in nodes if node and int(node["sizeBytes"] or 0)), None)

    def parsed(self, name: str) -> dict[str, Any]:
        value = self.node.get(name) or {}
        try:
            return dict((json.loads(value, strict=False) if isinstance(value, str) else value) or {})
        except (ValueError, TypeError, RecursionError) as error:
            raise PermanentError(
                f"W&B's {name} of run {self.id} is damaged. Correct or delete that run there."
            ) from error


class Service(Connection):
    def entity(self, named: str | None) -> str:
        default = self.default_entity()
        if not (entity := named or self.login.entity or default):
            raise PermanentError("Your W&B account has no default entity. Name one, as in wandb:ENTITY/PROJECT.")
        return entity

    def nodes(self, fetch_page: Callable[[str | None], Any]) -> Iterator[dict[str, Any]]:
        """The nodes of all pages of a GraphQL listing."""
        cursor = None
        while listing := fetch_page(cursor):
            yield from (edge["node"] for edge in listing["edges"])
            if not listing["pageInfo"]["hasNextPage"]:
                return
            cursor = listing["pageInfo"]["endCursor"]

    def query_run(self, text: str, path: RunPath, **variables: Any) -> dict[str, Any]:
        project = self.query(text, path._asdict() | variables)["project"] or {}
        if not (run := project.get("run")):
            raise PermanentError(f"{self.server} has no run {path}. Check the entity, the project and the id.")
        return dict(run)

    def projects(self, entity: str) -> list[str]:
        nodes = self.nodes(lambda cursor: self.query(_PROJECTS, {"entity": entity, "cursor": cursor})["models"])
        return [node["name"] for node in nodes]

    def runs(self, entity: str, project: str) -> Iterator[Header]:
        """The project's runs. A new run may be missing here for hours, although `header` finds it."""

        def page(cursor: str | None) -> Any:
            reply = self.query(_RUNS, {"entity": entity, "project": project, "cursor": cursor, "perPage": 200})
            if not reply["project"]:
                raise NoProject(f"{self.server} has no project {entity}/{project}. Check the entity and the project.")
            return reply["project"]["runs"]

        return map(Header, self.nodes(page))

    def header(self, path: RunPath, *, artifacts: bool = False) -> Header:
        return Header(self.query_run(_SOURCE_RUN if artifacts else _RUN, path))

    def headers(self, path: RunPath, other: str) -> dict[str, Header | None]:
        """Two runs of a project in one query, by id. None stands for a run that does not exist."""
        project = self.query(_TWO_RUNS, path._asdict() | {"other": other})["project"] or {"run": None, "other": None}
        ids = {"run": path.name, "other": other}
        return {ids[alias]: node and Header(node) for alias, node in project.items() if alias in ids}

    def upsert(self, *, urgent: bool = False, **fields: Any) -> tuple[Header, bool]:
        """The run afterwards, and whether this call made it. A config, summary or list of tags is replaced whole."""
        reply = self.query(_UPSERT, fields, urgent=urgent)["upsertBucket"]
        return Header(reply["bucket"]), bool(reply["inserted"])

    def delete(self, header: Header) -> None:
        """Delete a run. Its artifacts stay: other runs may use them, or have logged the same version."""
        self.query(_DELETE, {"id": header.node["id"]})

    def rows(self, path: RunPath, low: int, high: int, *, samples: int = _MOST_SAMPLES) -> list[dict[str, Any]]:
        """The rows whose `_step` is from `low` to below `high`."""
        lines = self.query_run(_ROWS, path, minStep=low, maxStep=high, pageSize=min(high - low, samples))["history"]
        return [json.loads(line, strict=False) for line in lines or ()]

    def sample(self, path: RunPath) -> list[dict[str, Any]]:
        return [json.loads(line, strict=False) for line in self.query_run(_SAMPLE, path, samples=500)["history"] or ()]

    def has_exports(self, path: RunPath) -> bool:
        return bool((self.query_run(_EXPORTS, path)["parquetHistory"] or {}).get("parquetUrls"))

    def post(self, path: RunPath, content: Mapping[str, Any]) -> None:
        self.request("POST", path.stream, json=content)

    def file_nodes(self, path: RunPath, names: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
        return self.nodes(lambda cursor: self.query_run(_FILES, path, cursor=cursor, fileNames=names)["files"])

    def files(self, path: RunPath) -> dict[str, int]:
        return {node["name"]: int(node["sizeBytes"] or 0) for node in self.file_nodes(path)}

    def upload(self, path: RunPath, files: Mapping[str, Content], keep_lease: Callable[[], None]) -> None:
        names = iter(files)
        while batch := list(islice(names, _FILES_A_QUERY)):
            variables = {"entity": path.entity, "project": path.project, "run": path.name, "files": batch}
            reply = self.query(_NEW_FILES, variables)["createRunFiles"]
            for file in sorted(reply["files"], key=lambda file: file["name"] == INDEX):  # it vouches for the others
                keep_lease()
                self.put(file["uploadUrl"], files[file["name"]], header_lines(reply["uploadHeaders"]))

    def download(self, path: RunPath, name: str, folder: Path) -> Path:
        if not (node := next(self.file_nodes(path, [name]), None)):
            raise PermanentError(f"Run {path} of {self.server} has no file {name}.")
        try:
            return self.save(node["url"], folder)
        except PermanentError:
            if name != INDEX or int(node["sizeBytes"] or 0):
                raise
        # A push has asked for its address, and has failed before it came to the index.
        empty = folder / "download"
        empty.write_bytes(b"")
        return empty


class OnService(HasTimeout):
    """For the source and the exporter, which log in when they first need the service."""

    @cached_property
    def _settings(self) -> Settings:
        return Settings()

    @cached_property
    def _service(self) -> Service:
        return Service(self.timeout, self._settings.login())

    def close(self) -> None:
        if "_service" in vars(self):
            self._service.close()
