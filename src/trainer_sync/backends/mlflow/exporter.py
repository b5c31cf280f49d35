"""Writes runs to MLflow. The manifest is a tag, so it is there from the call that creates the run."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from ...contract import Exporter, Held, Limits
from ...errors import PermanentError
from ...model import History, Manifest, Run, quoted
from .runs import DESCRIPTION, MANIFEST, NAME, PARENT, STATUSES, manifest_in, manifest_tags, name_of, run_from
from .store import Experiment
from .uri import open_store

_LIMITS = Limits(
    # Besides odd characters, MLflow refuses a name that path normalisation would change. Windows also refuses `:`.
    refused_characters=r"[^\w.\-/ " + ":" * (os.name != "nt") + r"]|^/|/\Z|(?<=/)/|(?<![^/])\.(?=\.?(/|\Z))|^\.(?=\.)",
    max_name_length=250,
    reserved_names=frozenset({NAME, PARENT, MANIFEST}),
    text_params=True,
    max_param_length=6000,
    max_tag_length=8000,
    infinities=False,
    negative_zero=False,
    one_epoch_a_step=True,
    parents=True,
    files=True,
)
_FOLDER_LIMITS = replace(
    _LIMITS,
    # Windows drops a dot or a space from the end of a file's name.
    refused_characters=f"{_LIMITS.refused_characters}" + r"|[. ](?=/|\Z)" * (os.name == "nt"),
    names_are_files=True,
    case_sensitive=sys.platform not in ("win32", "darwin"),
    infinities=True,
    negative_zero=True,
    batch_points=20_000,
)


def _special_tags(run: Run) -> dict[str, str]:
    tags = {PARENT: run.parent, DESCRIPTION: run.description and run.description[: _LIMITS.max_tag_length]}
    return {key: value for key, value in tags.items() if value}


class MlflowExporter(Exporter):
    def __init__(self, target: str | None) -> None:
        store = self._store = open_store(target, as_source=False)
        self.location, self.folder = f"mlflow:{store.location}", store.path
        self._experiments: dict[str, str] = {}
        self.limits = _LIMITS
        if store.kind == "server":
            self.limits = replace(_LIMITS, batch_points=40_000, writers=2)
            return
        self.view = f"mlflow server --backend-store-uri {quoted(store.location)}"
        if find_spec("flask") is None:  # mlflow-skinny has no server
            self.view += "  # after: pip install mlflow"
        if store.kind == "folder":
            self.limits = _FOLDER_LIMITS
            self.unshareable = "MLflow's file store has no locks; use a server or PostgreSQL"
        elif store.path:
            self.unshareable = "SQLite takes one writer, on one machine; use a server or PostgreSQL"
        elif store.location.startswith(("mysql", "mssql")):  # their default collations take `Loss` for `loss`
            self.limits = replace(_LIMITS, case_sensitive=False)

    @property
    def address(self) -> str:
        return f"mlflow:{self._store.address}"

    def project(self, chosen: str | None, inherited: str | None) -> str:
        return chosen or inherited or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "Default"

    def check(self) -> None:
        self._store.check_writable()

    def _experiment(self, name: str) -> Experiment | None:
        if len(name) > 256:
            raise PermanentError("An MLflow experiment's name has at most 256 characters. Choose one with --project.")
        experiment = self._store.experiment(name)
        if experiment and experiment.deleted:
            raise PermanentError(
                f"The experiment '{name}' in {self.location} is deleted, and keeps its name. "
                "Restore it with `mlflow experiments restore`, or choose another with --project."
            )
        if experiment:
            self._experiments[name] = experiment.id
        return experiment

    def find(self, project: str | None) -> Iterator[Held]:
        if experiment := self._experiment(project or "Default"):
            for header in self._store.runs(experiment):
                if not header.deleted:
                    yield Held(header.id, name_of(header), manifest_in(header.tags), f"mlflow:{header.id}")

    def read(self, run_id: str) -> Run:
        return run_from(self._store.content(run_id))

    def create(self, run: Run, manifest: Manifest) -> str:
        writer, project = self._store.writer(), run.project or "Default"
        if project not in self._experiments and not self._experiment(project):
            self._experiments[project] = writer.create_experiment(project)
        first = _special_tags(run) | manifest_tags(manifest)
        rest = {key: value for key, value in run.tags.items() if key not in first}
        if len(first) + len(rest) <= 20:  # as many as every store must take in this call
            first, rest = rest | first, {}
        run_id = writer.create_run(self._experiments[project], run.name[:250], run.start_ms or 1, first)
        writer.log(run_id, run.params, rest)
        return run_id

    def append(self, run_id: str, history: History) -> None:
        self._store.writer().append(run_id, history)

    def confirm(self, run_id: str, sent: History) -> None:
        if len(sent) and not self._store.writer().holds_just(run_id, sent):
            super().confirm(run_id, sent)

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        writer = self._store.writer()
        if manifest.writing:
            writer.log(run_id, {}, manifest_tags(manifest))
            writer.log(run_id, run.params, run.tags | _special_tags(run))
        else:
            # The manifest goes last, so that a kill before it leaves the run marked as unfinished business.
            writer.set_status(run_id, STATUSES[run.status], run.end_ms)
            writer.log(run_id, run.params, manifest_tags(manifest))

    def url(self, project: str | None, run_id: str) -> str | None:
        server, name = self._store.location.replace("***@", ""), project or "Default"
        if not server.startswith("http") or not (name in self._experiments or self._experiment(name)):
            return None
        return f"{server}/#/experiments/{self._experiments[name]}/runs/{run_id}"

    def files(self, run_id: str) -> Mapping[str, int]:
        return self._store.artifacts(self._store.header(run_id)).sizes()

    def upload(self, run_id: str, path: str, local: Path) -> None:
        self._store.artifacts(self._store.header(run_id)).upload(path, local)

    def close(self) -> None:
        self._store.close()
