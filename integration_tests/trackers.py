"""Each destination as its own reader sees it. Nothing here uses trainer-sync, so two of our bugs cannot cancel."""

import json
import math
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from integration_tests.wandb_standin import StandIn
from tests.support import all_spelled, tidy


@dataclass
class Seen:
    name: str
    curves: dict
    params: dict = field(default_factory=dict)
    raw: object = None


class TensorBoard:
    def __init__(self, folder):
        self.folder, self.to, self.options = Path(folder), f"tensorboard:{folder}", {}

    def runs(self):
        return [self.read(run) for run in sorted(self.folder.glob("[!.]*")) if any(run.glob("*tfevents*"))]

    @staticmethod
    def read(folder):
        """What TensorBoard shows, made exact by the float64 values that lie beside it."""
        import numpy as np
        from google.protobuf.unknown_fields import UnknownFieldSet
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

        curves, params = {}, {}
        for file in sorted(folder.rglob("*tfevents*")):
            for event in LegacyEventFileLoader(str(file)).Load():
                exact = [extra.data for extra in UnknownFieldSet(event) if extra.field_number == 1000]
                for at, value in enumerate(event.summary.value):
                    if value.HasField("simple_value"):
                        number = struct.unpack_from("<d", exact[0], 8 * at)[0] if exact else value.simple_value
                        with np.errstate(over="ignore"):
                            assert repr(np.float32(number)) == repr(np.float32(value.simple_value))
                        curves.setdefault(value.tag, []).append((event.step, number))
                    elif value.tag == "_hparams_/session_start_info":
                        found = parse_session_start_info_plugin_data(value.metadata.plugin_data.content).hparams
                        params |= {name: entry.ListFields()[0][1] for name, entry in found.items()}
        return Seen(folder.name, all_spelled(curves), params, folder)

    def delete(self, run):
        shutil.rmtree(run.raw)


class _NoCache(dict):
    def __setitem__(self, key, value):
        pass


class Mlflow:
    def __init__(self, uri, experiment="Default"):
        self.uri, self.experiment, self.to, self.options = uri, experiment, f"mlflow:{uri}", {"project": experiment}

    @property
    def client(self):
        from mlflow import MlflowClient
        from mlflow.tracking._tracking_service import utils

        # MLflow's clients share one cache of artifact stores, by run id alone, and a copy may have its source's id.
        utils._artifact_repos_cache = _NoCache()
        return MlflowClient(self.uri)

    def runs(self):
        client = self.client
        experiment = client.get_experiment_by_name(self.experiment)
        found = client.search_runs([experiment.experiment_id], order_by=["start_time ASC"]) if experiment else []
        return [self.read(client, run) for run in found]

    @staticmethod
    def read(client, run):
        curves = {}
        for key in run.data.metrics:
            points = sorted(client.get_metric_history(run.info.run_id, key), key=lambda point: point.timestamp)
            unclamped = (p.value * math.inf if abs(p.value) == sys.float_info.max else p.value for p in points)
            curves[key] = list(zip((point.step for point in points), unclamped, strict=True))
        return Seen(run.info.run_name, all_spelled(curves), run.data.params, run)

    def delete(self, run):
        self.client.delete_run(run.raw.info.run_id)


def _in_sdk(server, program, *arguments):
    """Run the real SDK, in a process of its own because it keeps its login in globals."""
    env = os.environ | {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": "0" * 40, "WANDB_DIR": tempfile.gettempdir()}
    # The SDK neither looks past counts that lag, nor waits for its own rows to show.
    server.catch_up(math.inf)
    result = subprocess.run([sys.executable, *program, *map(str, arguments)], env=env, capture_output=True, text=True)
    server.catch_up(math.inf)
    assert result.returncode == 0, result.stderr
    return result.stdout


_READ = """
import json, sys, wandb
api = wandb.Api()
print(json.dumps([
    {"name": run.name, "rows": list(run.scan_history()), "config": run.config, "summary": run.summary_metrics,
     "tags": run.tags, "group": run.group, "notes": run.notes, "state": run.state, "path": "/".join(run.path),
     "job_type": run.job_type}
    for project in sys.argv[1:] for run in api.runs(project, lazy=False)
]))
"""


class Wandb:
    def __init__(self, server):
        self.server, self.to, self.options = server, "wandb", {}

    def sdk(self, program, *arguments):
        return _in_sdk(self.server, ["-c", program], *arguments)

    def runs(self):
        projects = sorted({path.rpartition("/")[0] for path in self.server.runs})
        return [self._seen(run) for run in json.loads(self.sdk(_READ, *projects))]

    @staticmethod
    def _seen(run):
        curves, lone_epochs = {}, []
        for row in run["rows"]:
            [axis] = {"train/global_step", "trainer_sync/step"} & row.keys()
            keys = [
                k for k, value in row.items() if k != axis and not k.startswith("_") and isinstance(value, int | float)
            ]
            # Every row has its epoch here. One that has nothing else, at a step that has an epoch, is a repeat.
            if keys == ["train/epoch"] and (row[axis], row["train/epoch"]) in curves.get("train/epoch", ()):
                lone_epochs.append(row)
            for key in keys:
                curves.setdefault(key, []).append((row[axis], row[key]))
        # The closing row's other values go to the summary.
        assert len(lone_epochs) == len({row["train/global_step"] for row in lone_epochs})
        return Seen(run["name"], tidy(curves), run["config"], run)

    def delete(self, run):
        self.server.deleted.add(self.server.runs.pop(run.raw["path"]).path)


class WandbOffline:
    def __init__(self, folder):
        self.folder, self.to, self.options = Path(folder), f"wandb-offline:{folder}", {}

    def sync(self, server):
        """Upload a copy with the real `wandb sync`, one folder after another."""
        with tempfile.TemporaryDirectory() as scratch:
            for folder in sorted(self.folder.glob("wandb/offline-run-*")):
                _in_sdk(server, ["-m", "wandb", "sync"], shutil.copytree(folder, Path(scratch, folder.name)))

    def runs(self):
        with StandIn() as server:
            self.sync(server)
            return Wandb(server).runs()

    def delete(self, run):
        for folder in self.folder.glob(f"wandb/offline-run-*-{run.raw['path'].rpartition('/')[2]}"):
            shutil.rmtree(folder)


class Parquet:
    def __init__(self, folder):
        self.folder, self.to, self.options = Path(folder), f"parquet:{folder}", {}

    def runs(self):
        import pyarrow.parquet

        points = pyarrow.parquet.read_table(self.folder).sort_by("time").to_pylist() if self._has_points else []
        runs = []
        for file in sorted(self.folder.glob("_runs/*.json")):
            described, curves = json.loads(file.read_text()), {}
            for point in points:
                if point["run_id"] == described["run_id"]:
                    curves.setdefault(point["metric"], []).append((point["step"], point["value"]))
            runs.append(Seen(described["name"], all_spelled(curves), described["params"], described))
        return runs

    @property
    def _has_points(self):
        return any(self.folder.glob("points/*/*.parquet"))

    def delete(self, run):
        (self.folder / "_runs" / f"{run.raw['run_id']}.json").unlink()
        shutil.rmtree(self.folder / "points" / run.raw["run_id"])
