"""`Extras` on a server."""

from collections import Counter
from itertools import islice
from typing import Any

from ..artifacts import artifacts_at
from ..extras import IS_PROMPT, PROMPTS, REGISTERED_MODELS, SOURCE_RUN, Dataset, Model, Version
from ..remote_artifacts import RemoteArtifacts
from ..store import Artifacts
from .rest import Api, entries, experiment_from

# A server has no count of traces, and may have millions. This many say well enough that they stay behind.
_MOST_TRACES = 5000


def datasets_of(run: dict[str, Any]) -> list[Dataset]:
    uses = (run.get("inputs") or {}).get("dataset_inputs", ())
    return [Dataset.from_fields(use["dataset"], entries(use, "tags")) for use in uses]


def model_from(model: dict[str, Any]) -> Model:
    info = model["info"]
    return Model(
        id=info["model_id"],
        name=info.get("name", ""),
        run_id=info.get("source_run_id", ""),
        experiment_id=str(info.get("experiment_id", "")),
        location=info.get("artifact_uri", ""),
        type=info.get("model_type") or None,
        is_ready=info.get("status") == "LOGGED_MODEL_READY",
        params=entries(model.get("data", {}), "params"),
        tags=entries(info, "tags"),
    )


def version_from(version: dict[str, Any]) -> Version:
    return Version(*(str(version.get(name) or "") for name in ("name", "version", "run_id", "source")))


class ServerExtras:
    def __init__(self, api: Api, remote: RemoteArtifacts) -> None:
        self._remote = remote
        self._api = api

    def datasets(self, run_id: str) -> list[Dataset]:
        return datasets_of(self._api.run(run_id))

    def models(self, experiment_id: str) -> list[Model]:
        models = self._api.optional("POST", "logged-models/search", "models", experiment_ids=[experiment_id])
        return list(map(model_from, models))

    def model_files(self, model: Model) -> Artifacts:
        return artifacts_at(model.location, self._remote)

    def experiment_tags(self, experiment_id: str) -> dict[str, str]:
        reply = self._api.call("GET", "experiments/get", experiment_id=experiment_id)
        return dict(experiment_from(reply["experiment"]).tags)

    def traces(self, experiment_id: str) -> Counter[str]:
        traces = self._api.optional("GET", "traces", "traces", experiment_ids=[experiment_id], max_results=500)
        counts = Counter(
            entries(trace, "request_metadata").get(SOURCE_RUN, "") for trace in islice(traces, _MOST_TRACES)
        )
        if counts.total() == _MOST_TRACES:  # one of no run stands for those that are not counted
            counts[""] += 1
        return counts

    def versions(self) -> list[Version]:
        versions = self._api.optional("GET", "model-versions/search", "model_versions", max_results=1000)
        return list(map(version_from, versions))

    def registered_names(self) -> dict[str, str]:
        kinds = {}
        # The search hides prompts unless it is asked for them.
        for query in ({}, {"filter": f"tags.`{IS_PROMPT}` = 'true'"}):
            for model in self._api.optional("GET", "registered-models/search", "registered_models", **query):
                is_prompt = entries(model, "tags").get(IS_PROMPT) == "true"
                kinds[model["name"]] = PROMPTS if is_prompt else REGISTERED_MODELS
        return kinds

    def system_metrics(self, run_id: str) -> dict[str, tuple[int, str]]:
        latest = self._api.run(run_id).get("data", {}).get("metrics", ())
        return {
            point["key"]: (int(point.get("step") or 0) + 1, f"{point.get('step')} {point.get('timestamp')}")
            for point in latest
            if point["key"].startswith("system/")
        }
