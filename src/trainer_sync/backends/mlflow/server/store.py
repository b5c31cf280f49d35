"""A tracking server, or a service that speaks its REST API."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from ....contract import Limits
from ....errors import PermanentError, TemporaryError
from ....model import digest
from ..artifacts import artifacts_at
from ..environment import DEFAULT_WORKSPACE, chosen_workspace, workspace
from ..limits import AZURE, DATABRICKS, GITLAB, MLFLOW, collated
from ..moving.server.holder import ServerHolder
from ..moving.server.reader import ServerReader
from ..remote_artifacts import RemoteArtifacts
from ..store import Artifacts, Content, Experiment, Header, Lock, NotFound, Points, Store, Writer
from .extras import ServerExtras, datasets_of
from .http import Refused, Unsupported
from .leases import ExperimentLeases
from .ledger import ASKED_FOR, ServerLedger
from .rest import Api, entries, experiment_from, header_from, overlapped, points_from
from .writer import ServerWriter


def _add_progress(header: Header, run: dict[str, Any]) -> None:
    """Fills in what shows a watch that the run has changed. A listing has each metric's latest point."""
    data = run.get("data", {})
    latest = data.get("metrics", ())
    logged = [*data.get("params", ()), *latest, run.get("inputs"), run.get("outputs")]
    header.logged = digest(sorted(map(repr, logged)))
    header.last_point_ms = max((int(point.get("timestamp", 0)) for point in latest), default=0)


class ServerStore(Store):
    kind = "server"

    def __init__(self, uri: str) -> None:
        api = self._api = Api(uri.rstrip("/"), lambda: self.timeout)
        self.location = self.address = api.connection.shown
        self._writer = ServerWriter(api, self._full_name)
        self._leases = ExperimentLeases(api)
        self._remote = RemoteArtifacts(api.connection.uri, api.timeout, api.connection)
        self.extras = ServerExtras(api, self._remote)
        self.caveats = api.caveats
        self.ledger = ServerLedger(api, self.experiments)
        self._ignores_case: bool | None = None

    @property
    def limits(self) -> Limits:
        return collated(self._api.service.limits) if self._ignores_case else self._api.service.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        self._api.service = replace(self._api.service, limits=limits)

    @property
    def asked_for(self) -> str:
        with suppress(TemporaryError):  # the ledger asks again
            if self._api.connection.server_info().get("workspaces_enabled"):
                return f"one workspace only, {chosen_workspace() or 'its default one'}, and there for {ASKED_FOR}"
        return ASKED_FOR

    @property
    def workspace(self) -> str | None:
        return None if self._api.service.name == DATABRICKS.name else chosen_workspace()

    def description(self) -> str:
        home = vars(self).get("_home", "")  # only if it is cached, since finding it takes a request
        user = self._api.connection.user or home.removeprefix("/Users/")
        return f"on {self.location}, as {user}" if user else f"on {self.location}"

    def check_writable(self) -> None:
        # A server from before workspaces ignores their header, and would show the run to everybody.
        needs_workspaces = self.workspace not in (None, DEFAULT_WORKSPACE)
        if needs_workspaces and not self._api.connection.server_info().get("workspaces_enabled"):
            raise PermanentError(
                f"MLFLOW_WORKSPACE is {workspace()}, but {self.location} does not say that it has workspaces. "
                "Unset it, or start the server with --enable-workspaces."
            )

    def experiment_with_id(self, id: str) -> Experiment | None:
        try:
            return self._api.experiment_with_id(id)
        except Refused:  # it lacks that call, or takes the id for none
            return super().experiment_with_id(id)

    def detect_limits(self) -> None:
        # A server does not say that its database is MySQL, but it then finds an experiment in any spelling.
        if self._ignores_case is None and self._api.service.name.startswith(MLFLOW.name):
            default = None
            with suppress(PermanentError):
                default = self.experiment("dEFAULT")
            self._ignores_case = default is not None and default.name == "Default"

    def default_experiment(self) -> str:
        return "trainer-sync" if self._api.service.name == DATABRICKS.name else "Default"

    def experiment_for(self, project: str) -> str:
        name = self._api.service.name
        flat = name == AZURE.name or (name == DATABRICKS.name and not project.startswith("/"))
        return project.strip("/").replace("/", "_") if flat else project

    @cached_property
    def _home(self) -> str:
        """The folder of the Databricks user."""
        try:
            home = f"/Users/{self._api.connection.call('GET', 'preview/scim/v2/Me')['userName']}"
        except (NotFound, Unsupported, KeyError) as error:
            raise PermanentError(
                f"On Databricks an experiment is a path in the workspace, and {self.location} does not say whose "
                "login this is. Give an absolute path, as in --project /Users/YOU/NAME or --project /Shared/NAME."
            ) from error
        self._api.caveats[f"an experiment that is not named by its path is in {home}"] = "remark"
        return home

    def _full_name(self, name: str) -> str:
        """An experiment's name as the service wants it."""
        service = self._api.service.name
        if service == AZURE.name and "/" in name:  # azure-sdk-for-python 45209
            raise PermanentError(f"Azure ML would never find '{name}' again. Choose a --project without a slash.")
        return f"{self._home}/{name}" if service == DATABRICKS.name and not name.startswith("/") else name

    def url(self, experiment: Experiment, run_id: str) -> str | None:
        service = self._api.service.name
        if service == DATABRICKS.name:
            host = self._api.connection.credentials().host.partition("?")[0].rstrip("/")
            return f"{host}/ml/experiments/{experiment.id}/runs/{run_id}"
        if service in (AZURE.name, GITLAB.name) or not self.location.startswith("http"):
            return None
        query = "" if workspace() == DEFAULT_WORKSPACE else f"?workspace={quote(workspace(), safe='')}"
        return f"{self.location.replace('***@', '')}/#/experiments/{experiment.id}/runs/{run_id}{query}"

    def experiments(self) -> list[Experiment]:
        query = {"max_results": self._api.service.runs_a_page, "view_type": "ALL"}
        return list(map(experiment_from, self._api.pages("POST", "experiments/search", "experiments", **query)))

    def experiment(self, name: str) -> Experiment | None:
        return self._api.experiment(self._full_name(name))

    def runs(self, experiment: Experiment, *, watching: bool = False) -> list[Header]:
        headers = {}
        for run in self._api.search(experiment.id):
            header = header_from(run)
            headers[header.id] = header
            if watching:
                _add_progress(header, run)
        return list(headers.values())

    def runs_with(self, experiment: Experiment, fingerprint: str) -> list[Header]:
        return self._api.mentioning(experiment.id, fingerprint)

    def header(self, run_id: str) -> Header:
        return header_from(self._api.run(run_id))

    def _metrics(self, run_id: str, listed: list[dict[str, Any]]) -> dict[str, Points]:
        """The whole history of each metric that has a point in `listed`, which came with the run."""
        by_key = defaultdict(list)
        for point in listed:
            by_key[point["key"]].append(point)
        try:
            return dict(zip(by_key, overlapped(partial(self._api.history, run_id), list(by_key)), strict=True))
        except Unsupported as error:
            if len(by_key) < len(listed):  # older GitLab lists every point with the run, and not only the latest
                return {key: points_from(points) for key, points in by_key.items()}
            raise PermanentError(
                f"{self.location} returns only the latest point of each metric, so run {run_id} cannot be read or "
                "compared. If a push to it broke off, delete the run there and push again."
            ) from error

    def content(self, run_id: str) -> Content:
        self._writer.readback.catch_up(run_id)
        run = self._api.run(run_id)
        data = run.get("data") or {}
        header = header_from(run)
        metrics = self._metrics(run_id, data.get("metrics", []))
        return Content(header, entries(data, "params"), metrics, [], len(datasets_of(run)))

    def points(self, run_id: str, key: str) -> Points:
        return self._api.history(run_id, key)

    def stamp(self, header: Header) -> object | None:
        return header.logged or None

    def artifacts(self, header: Header) -> Artifacts:
        return artifacts_at(header.artifact_uri, self._remote)

    @cached_property
    def entity_reader(self) -> ServerReader:
        return ServerReader(self, self._api, partial(artifacts_at, remote=self._remote))

    @cached_property
    def entity_holder(self) -> ServerHolder:
        return ServerHolder(self, self.entity_reader, self._api)

    def lock(self, experiment: Callable[[], Experiment], fingerprint: str, holder: str) -> Lock:
        target = experiment()
        return self._leases.lease(target._replace(name=self._full_name(target.name)), fingerprint, holder)

    def writer(self) -> Writer:
        return self._writer
