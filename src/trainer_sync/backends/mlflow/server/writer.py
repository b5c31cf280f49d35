"""Writes through the REST API."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ....errors import TrainerSyncError
from ....model import History, listed
from ..extras import Dataset
from ..limits import GITLAB
from ..store import EXPERIMENT_KIND, Header, Points, Writer, batches, metric_batches, points_by_key
from ..tags import MANIFEST, NAME, USER, manifest_in, revised
from .http import Refused, Unanswered, Unsupported
from .readback import Readback
from .rest import REQUESTS_AT_ONCE, Api, header_from, overlapped

_OWN_TAGS = 15  # room for the manifest's pieces, and for what the service adds
_KEPT_TAGS = (
    "this server never overwrites a tag, so its pages show each tag's first value, "
    f"and later ones as {MANIFEST}.revision.*"
)


def _pairs(entries: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in entries.items()]


def spelled(value: float) -> float | str:
    """A metric's value as it is sent."""
    # A bare NaN gets a 200 from the server, which then stores 0.0 and drops the rest of the batch. Not every service
    # takes "Infinity", and MLflow's databases make the largest number of it anyway.
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else math.copysign(sys.float_info.max, value)


class ServerWriter(Writer):
    def __init__(self, api: Api, full_name: Callable[[str], str]) -> None:
        self._api = api
        self._full_name = full_name
        self.readback = Readback(api)
        self._last_run_id = ""
        self._last_manifest = ""
        """The manifest that was last written, to that run. A second one shows whether the server overwrites tags."""

    def _post(self, endpoint: str, **body: Any) -> dict[str, Any]:
        return self._api.call("POST", endpoint, **body)

    def create_experiment(self, name: str, old_id: str | None = None) -> str:
        tags = _pairs(dict([EXPERIMENT_KIND]))
        return str(self._post("experiments/create", name=self._full_name(name), tags=tags)["experiment_id"])

    def tag_experiment(self, experiment_id: str, tags: dict[str, str]) -> None:
        for tag in _pairs(tags):
            try:
                self._post("experiments/set-experiment-tag", experiment_id=experiment_id, **tag)
            except Refused:
                self._api.caveats[f"this server refused the experiment's tag {tag['key']}"] = "warning"

    def create_run(self, experiment_id: str, name: str, start_ms: int, tags: dict[str, str], old_id: str | None) -> str:
        run = {"experiment_id": experiment_id, "run_name": name, "start_time": start_ms}
        if USER in tags:
            run["user_id"] = tags[USER][:256]
        try:
            run_id = header_from(self._post("runs/create", **run, tags=_pairs(tags | self._api.service_tags))["run"]).id
        except Unanswered:
            manifest = manifest_in(tags)

            def landed() -> bool:
                candidates = self._api.mentioning(experiment_id, manifest.fingerprint) if manifest else []
                return any(manifest_in(header.tags) == manifest for header in candidates if not header.deleted)

            self.readback.await_write(landed)
            raise
        self._last_run_id = run_id
        self._last_manifest = tags.get(MANIFEST, "")
        self.readback.new_run_id = run_id
        return run_id

    def _send(self, run_id: str, field: str, entries: dict[str, str]) -> None:
        for batch in batches(entries):
            self._post("runs/log-batch", run_id=run_id, **{field: _pairs(batch)})

    def log(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        self._log_params(run_id, params)
        if MANIFEST in tags:
            tags = tags | self._api.service_tags
            self.readback.new_run_id = None  # a later write, if only a retry
        else:
            tags = self._within_quota(tags)
        if tags:
            self._log_tags(run_id, tags)

    def _log_params(self, run_id: str, params: dict[str, str]) -> None:
        try:
            self._send(run_id, "params", params)
        except Refused as refusal:
            # A run that is full takes no later param, and its points should not wait for that.
            if "FieldName=Parameters," not in str(refusal):
                raise
            self._api.caveats["a run has as many params as this server keeps, so further ones are left out"] = "warning"

    def _within_quota(self, tags: dict[str, str]) -> dict[str, str]:
        """As many tags as the service keeps. Ours and MLflow's come first."""
        most = self._api.service.max_tags
        if not most or len(tags) <= most - _OWN_TAGS:
            return tags
        kept = sorted(tags, key=lambda key: not key.startswith(("trainer", "mlflow.")))[: most - _OWN_TAGS]
        message = f"this server keeps {most} tags a run, so any after the first {len(kept)} are left out"
        self._api.caveats[message] = "warning"
        return {key: tags[key] for key in kept}

    def _log_tags(self, run_id: str, tags: dict[str, str]) -> None:
        may_overwrite = self._api.service.overwrites_tags is not False
        if may_overwrite and self._overwrite(run_id, tags):
            return
        held = header_from(self._api.run(run_id)).tags
        self._send(run_id, "tags", revised(held, tags))
        self._api.learn_that_tags_stay()
        self._api.caveats[_KEPT_TAGS] = "remark"

    def _overwrite(self, run_id: str, tags: dict[str, str]) -> bool:
        """Whether the run has these tags afterwards. A server that keeps a tag's first value may not say so."""
        if self._api.service.overwrites_tags or MANIFEST not in tags:
            self._send(run_id, "tags", tags)
            return True
        with suppress(Refused):
            self._send(run_id, "tags", tags)
        if not tags.items() <= header_from(self._api.run(run_id)).tags.items():
            return False
        if self._last_run_id == run_id and self._last_manifest != tags[MANIFEST]:
            self._api.service = replace(self._api.service, overwrites_tags=True)
        self._last_run_id = run_id
        self._last_manifest = tags[MANIFEST]
        return True

    def set_status(self, run_id: str, status: str, end_ms: int | None) -> None:
        ending = {"end_time": end_ms} if end_ms else {}
        try:
            self._post("runs/update", run_id=run_id, status=status, **ending)
        except Unsupported:
            self._api.caveats["this server cannot set a run's status, so it shows every run as running"] = "warning"

    def rename(self, run: Header, name: str) -> None:
        with suppress(Unsupported):  # older servers take a missing status for RUNNING
            self._post("runs/update", run_id=run.id, run_name=name, status=run.status)
        self.log(run.id, {}, {NAME: name})

    def log_datasets(self, run: Header, datasets: Sequence[Dataset]) -> None:
        for dataset in datasets:
            fields = {name: value for name, value in dataset._asdict().items() if name != "tags" and value is not None}
            self._post("runs/log-inputs", run_id=run.id, datasets=[{"dataset": fields, "tags": _pairs(dataset.tags)}])

    def delete_run(self, run_id: str) -> None:
        self._post("runs/delete", run_id=run_id)

    def append(self, run_id: str, history: History) -> None:
        metrics = points_by_key(history)
        most = self._api.service.points_a_request
        accepted = Counter[str]()
        unanswered = Counter[str]()

        def last_points(counts: Counter[str]) -> dict[str, Points]:
            """The last point of each metric, of which so many were sent."""
            return {key: metrics[key].part(slice(count - 1, count)) for key, count in counts.items()}

        def send(names: list[str]) -> None:
            for batch in metric_batches({name: metrics[name] for name in names}, most):
                points = [
                    {"key": key, "value": spelled(value), "timestamp": time, "step": step}
                    for key, value, time, step in batch
                ]
                try:
                    self._post("runs/log-batch", run_id=run_id, metrics=points)
                except Unanswered:
                    unanswered.update(key for key, *_ in batch)
                    raise
                accepted.update(key for key, *_ in batch)

        # Requests overlap across metrics, never within one, so a kill leaves a prefix of each.
        names = sorted(metrics, key=lambda name: len(metrics[name].steps))
        senders = min(REQUESTS_AT_ONCE, len(names), math.ceil(history.points / most))
        try:
            overlapped(send, [names[first::senders] for first in range(senders)])
        except TrainerSyncError as error:
            # The engine will ask what is missing, and send that again.
            if unanswered:
                self.readback.await_points(run_id, last_points(accepted + unanswered))
            with_nan = [name for name in names if np.isnan(metrics[name].values).any()]
            if isinstance(error, Refused) and with_nan and self._api.service.name == GITLAB.name:
                raise Refused(f"{error} GitLab cannot store NaN, so --exclude {listed(with_nan)}.") from error
            raise
        finally:
            self.readback.expect(run_id, last_points(accepted))

    def has_exactly(self, run_id: str, sent: History) -> bool:
        return self.readback.has_exactly(run_id, points_by_key(sent))
