"""What a project on the service holds besides its runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ....errors import PermanentError
from ....model import Entry, Fate
from .. import layout
from . import asset_queries
from .client import PAGE, RunPath, Service

ASKED_FOR = "runs with their files and artifacts, and each project's description, reports, sweeps and artifacts"
_NOT_CARRIED = "no push carries them"


def _project_query(name: str, variables: str, fields: str) -> str:
    return f"""query {name}($entity: String!, $project: String!, $cursor: String{variables}) {{
        project(name: $project, entityName: $entity) {{ {fields} }} }}"""


_DESCRIPTION = """query ProjectViews($entity: String!, $project: String!) {
    project(name: $project, entityName: $entity) { description } }"""
_REPORTS = _project_query(
    "ProjectViews",
    "",
    f'allViews(viewType: "runs", first: 200, after: $cursor) {{ edges {{ node {{ id displayName }} }} {PAGE} }}',
)
_SWEEPS = _project_query(
    "GetSweeps", "", f"sweeps(first: 200, after: $cursor) {{ edges {{ node {{ name }} }} {PAGE} }}"
)
_COLLECTIONS = _project_query(
    "ProjectArtifactCollections",
    "",
    f"""artifactCollections(first: 200, after: $cursor) {{ {PAGE} edges {{ node {{
        __typename name description type: defaultArtifactType {{ name }}
        tags {{ edges {{ node {{ name }} }} }} }} }} }}""",
)
_VERSIONS = _project_query(
    "ProjectArtifacts",
    ", $type: String!, $collection: String!",
    f"""artifactType(name: $type) {{ artifactCollection(name: $collection) {{ artifacts(first: 200, after: $cursor) {{
        edges {{ node {{ id state versionIndex tags {{ name }} }} }} {PAGE} }} }} }}""",
)


class Project:
    def __init__(self, service: Service, entity: str, name: str) -> None:
        self._service = service
        self._entity = entity
        self._name = name

    def __str__(self) -> str:
        return f"{self._entity}/{self._name}"

    def _query(self, text: str, fields: tuple[str, ...], cursor: str | None = None, **variables: str) -> Any:
        """The object below the project at these fields. A server that leaves it out has not said that it is empty."""
        where = {"entity": self._entity, "project": self._name} | ({"cursor": cursor} if cursor else {})
        node: Any = self._service.query(text, where | variables)
        for field in ("project", *fields):
            node = node.get(field)
            if node is None:
                raise PermanentError(f"{self._service.server} did not return the {field} of {self}.")
        return node

    def _nodes(self, text: str, *fields: str, **variables: str) -> Iterator[dict[str, Any]]:
        return self._service.nodes(partial(self._query, text, fields, **variables))

    def description(self) -> str | None:
        return self._query(_DESCRIPTION, ()).get("description") or None

    def _runs(self) -> Iterator[RunPath]:
        for header in self._service.runs(self._entity, self._name):
            yield RunPath(self._entity, self._name, header.id)

    def _description_entries(self) -> Iterator[Entry]:
        if self.description() and next(self._runs(), None) is None:
            yield Entry("descriptions", str(self), "it is copied with the project's runs, and there are none")

    def _reports(self) -> Iterator[Entry]:
        for node in self._nodes(_REPORTS, "allViews"):
            yield Entry("reports", f"{self}: {node.get('displayName') or node['id']}", _NOT_CARRIED)

    def _sweeps(self) -> Iterator[Entry]:
        for node in self._nodes(_SWEEPS, "sweeps"):
            yield Entry("sweeps", f"{self}/{node['name']}", "a sweep's runs are copied, but not its settings")

    def _artifacts(self) -> Iterator[Entry]:
        versions = {}
        for collection in self._nodes(_COLLECTIONS, "artifactCollections"):
            name = f"{self}/{collection['name']}"
            type = collection["type"]["name"]
            if type in layout.EXPORT_TYPES:
                continue
            if collection["description"] or (collection["tags"] or {}).get("edges"):
                yield Entry("artifact labels", name, "no push carries a collection's description and tags")
            if collection["__typename"] == "ArtifactPortfolio":
                yield Entry("registry links", name, _NOT_CARRIED)
                continue
            fields = ("artifactType", "artifactCollection", "artifacts")
            for node in self._nodes(_VERSIONS, *fields, type=type, collection=collection["name"]):
                if node["state"] == "COMMITTED":
                    versions[node["id"]] = f"{name}:v{node['versionIndex']}"
                    if node["tags"]:
                        yield Entry("artifact labels", versions[node["id"]], "no push carries an artifact's tags")
        for path in self._runs():
            if not versions:
                return
            for logged in asset_queries.logged_ids(self._service, path):
                versions.pop(logged, None)
        for name in versions.values():
            yield Entry("artifacts of no run", name, "artifacts are copied only with the run that logged them")

    def entries(self) -> Iterator[Entry]:
        parts: dict[str, Callable[[], Iterator[Entry]]] = {
            "descriptions": self._description_entries,
            "reports": self._reports,
            "sweeps": self._sweeps,
            "artifacts of no run": self._artifacts,
        }
        for kind, part in parts.items():
            try:
                yield from part()
            except PermanentError as error:
                yield Entry(kind, str(self), f"they cannot be listed: {error}", fate=Fate.NOT_CHECKED)
