"""Asks a server whether it has the points that were sent, without downloading those that it had before."""

import base64
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal

import numpy as np

from ....errors import PermanentError, TrainerSyncError
from ....model import canonical, listed
from ....toolkit import backoff, poll, waiting
from ..limits import MLFLOW
from ..store import NotFound, Points
from .http import Refused, Unsupported
from .rest import Api, overlapped, points_from

_WINDOW = 2000  # steps in one request
_UNSAMPLED = 2500  # the server returns a sample of a range that has more
_TAIL = 8
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
# How long accepted points may take to show: on a service that is known to lag, and on any other.
LAG_SECONDS = 600.0
USUAL_LAG_SECONDS = 10.0
# How long an unanswered write gets to land before it is sent again: where that would double it, and elsewhere.
LATE_SECONDS = 30.0
HARMLESS_LATE_SECONDS = 2.0

_Verdict = Literal["whole", "short", "other"]
"""Whether a metric has the points that were sent, only their beginning, or different ones."""


def _compare(sent: Points, stored: Points) -> _Verdict:
    stored = stored.part((stored.times_ms >= sent.times_ms[0]) & (stored.times_ms <= sent.times_ms[-1]))
    order = np.argsort(stored.times_ms, kind="stable")
    ours, theirs = (np.stack([steps, times, canonical(values)]) for steps, times, values in (sent, stored))
    if not np.array_equal(ours[:, : len(order)], theirs[:, order]):
        return "other"
    return "whole" if len(order) == len(sent.steps) else "short"


def _page_token(offset: int) -> str:
    return base64.b64encode(json.dumps({"offset": offset}).encode()).decode()


class Readback:
    """Each `_by_` method gives verdicts in one way. The cheapest that the server supports is tried first."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._has_ranges = True
        self._has_history = True
        self._has_offsets: bool | None = None
        self.new_run_id: str | None = None
        """The run whose first write is under way. It has no other points."""
        self._expected: dict[str, dict[str, Points]] = {}
        """For a service that lags: by run, the last accepted point of each metric, until it has shown."""

    def _points_in_range(self, run_id: str, key: str, sent: Points) -> Points:
        points = []
        steps = np.unique(sent.steps)
        for start in range(0, len(steps), _WINDOW):
            window = steps[start : start + _WINDOW]
            first = int(window[0])
            last = int(window[-1])
            query = {"metric_key": key, "start_step": first, "end_step": last, "max_results": _UNSAMPLED}
            reply = self._api.call("GET", "metrics/get-history-bulk-interval", run_ids=[run_id], **query)
            points += reply.get("metrics", [])
        return points_from(points)

    def _by_range(self, run_id: str, metrics: Mapping[str, Points]) -> dict[str, _Verdict]:
        verdicts = overlapped(
            lambda key: _compare(metrics[key], self._points_in_range(run_id, key, metrics[key])), list(metrics)
        )
        return dict(zip(metrics, verdicts, strict=True))

    def _page(self, run_id: str, key: str, offset: int, size: int) -> tuple[Points, str | None]:
        token = {"page_token": _page_token(offset)} if offset else {}
        page = self._api.call("GET", "metrics/get-history", run_id=run_id, metric_key=key, max_results=size, **token)
        return points_from(page.get("metrics", ())), page.get("next_page_token")

    def _ends_with(self, run_id: str, key: str, sent: Points) -> bool:
        offset = max(len(sent.steps) - _TAIL, 0)
        stored, more = self._page(run_id, key, offset, _TAIL + 1)
        tail = sent.part(slice(offset, None))
        return not more and len(stored.steps) == len(tail.steps) and _compare(tail, stored) == "whole"

    def _by_count(self, run_id: str, metrics: Mapping[str, Points]) -> dict[str, _Verdict]:
        """For a run that had no points: whether each metric has as many as were sent, and the same last ones.

        Returning them all would cost the server a third more work. The API has no count, but where the server's own
        page token turns out to be an offset, the last page can be asked for by itself.
        """
        long_keys = [key for key, points in metrics.items() if len(points.steps) > _TAIL]
        try:
            if long_keys and self._has_offsets is None and self._api.service.name.startswith(MLFLOW.name):
                self._has_offsets = self._page(run_id, long_keys[0], 0, 1)[1] == _page_token(1)
            if self._has_offsets:
                answers = overlapped(lambda key: self._ends_with(run_id, key, metrics[key]), long_keys)
                return {key: "whole" for key, is_whole in zip(long_keys, answers, strict=True) if is_whole}
        except (Refused, NotFound):
            self._has_offsets = False
        return {}

    def _by_history(self, run_id: str, metrics: Mapping[str, Points]) -> dict[str, _Verdict]:
        verdicts = overlapped(lambda key: _compare(metrics[key], self._api.history(run_id, key)), list(metrics))
        return dict(zip(metrics, verdicts, strict=True))

    def _by_latest(self, run_id: str, metrics: Mapping[str, Points]) -> dict[str, _Verdict]:
        """Whether each metric's latest point, which comes with the run, is the one that it should be."""
        latest = self._api.run(run_id).get("data", {}).get("metrics", ())
        shown = {(point["key"], int(point.get("timestamp") or 0)) for point in latest}
        verdicts: dict[str, _Verdict] = {}
        for key, (steps, times, _) in metrics.items():
            # MLflow's latest is at the highest step, and GitLab's is the last that came.
            possible_times = (times[steps == steps.max()][-1], times[-1])
            verdicts[key] = "whole" if any((key, int(time)) in shown for time in possible_times) else "short"
        return verdicts

    def _by_range_or_latest(self, run_id: str, metrics: Mapping[str, Points]) -> dict[str, _Verdict]:
        if self._has_ranges:
            try:
                return self._by_range(run_id, metrics)
            except (Refused, NotFound):
                self._has_ranges = False
        # Without ranges, only a single request has a proof that does not cost the whole run: that its end has arrived.
        few = sum(len(points.steps) for points in metrics.values()) <= self._api.service.points_a_request
        return self._by_latest(run_id, metrics) if few else {}

    def _verdicts(self, run_id: str, metrics: Mapping[str, Points]) -> dict[str, _Verdict]:
        if run_id == self.new_run_id:
            verdicts = self._by_count(run_id, metrics)
        else:
            verdicts = self._by_range_or_latest(run_id, metrics)
        unconfirmed = {key: points for key, points in metrics.items() if verdicts.get(key) != "whole"}
        if self._has_history:
            try:
                return verdicts | self._by_history(run_id, unconfirmed)
            except Unsupported:
                self._has_history = False
                message = "this server has no history of a metric, so only its last point was confirmed"
                self._api.caveats[message] = "warning"
        return verdicts | self._by_latest(run_id, unconfirmed)

    def _wait_until_whole(self, run_id: str, metrics: Mapping[str, Points], seconds: float) -> dict[str, _Verdict]:
        """Waits while points are merely missing from the end. Returns the metrics that are still not whole."""
        left: dict[str, _Verdict] = dict.fromkeys(metrics, "short")
        # A service that lags need not store its batches in their order.
        keeps_order = not self._api.service.lags

        def done() -> bool:
            nonlocal left
            verdicts = self._verdicts(run_id, {key: metrics[key] for key in left}) if left else {}
            left = {key: verdict for key, verdict in verdicts.items() if verdict != "whole"}
            return not left or (keeps_order and "other" in left.values())

        with waiting(
            lambda: f"{self._api.connection.shown} to show the points of {len(left)} of {len(metrics)} metrics"
        ):
            poll(done, seconds, backoff(_FIRST_PAUSE, _LONGEST_PAUSE))
        return left

    def has_exactly(self, run_id: str, metrics: Mapping[str, Points]) -> bool:
        lags = self._api.service.lags
        timeout = self._api.timeout()
        seconds = (timeout or LAG_SECONDS) if lags else min(timeout or USUAL_LAG_SECONDS, USUAL_LAG_SECONDS)
        left = self._wait_until_whole(run_id, metrics, seconds)
        if left and lags:  # sending them again would double them once they show
            raise PermanentError(
                f"{self._api.connection.shown} accepted {listed(left)}, but after {seconds:g} s does not return it as "
                "it was sent. Push again once `trainer-sync verify` finds no point missing, or with a longer --timeout."
            )
        self._expected.pop(run_id, None)
        return not left

    def expect(self, run_id: str, last_points: Mapping[str, Points]) -> None:
        """Remembers accepted points for `catch_up`."""
        if self._api.service.lags:
            self._expected.setdefault(run_id, {}).update(last_points)

    def catch_up(self, run_id: str) -> None:
        """Before a run is read after a write that broke off: points that it does not show yet would be sent again."""
        if expected := self._expected.get(run_id):
            self.has_exactly(run_id, expected)

    def _late_seconds(self) -> float:
        seconds = HARMLESS_LATE_SECONDS if self._api.service.drops_repeats else LATE_SECONDS
        return min(seconds, (self._api.timeout() or 2 * seconds) / 2)

    def await_points(self, run_id: str, last_points: Mapping[str, Points]) -> None:
        """After a failed write, lets what the server may have taken show, before the engine asks what is missing."""
        with suppress(TrainerSyncError):
            self._wait_until_whole(run_id, last_points, self._late_seconds())

    def await_write(self, landed: Callable[[], bool]) -> None:
        """After a request that got no answer, waits until `landed()`, or until that is no longer likely."""
        with suppress(TrainerSyncError), waiting(f"{self._api.connection.shown}, which may yet apply a request"):
            poll(landed, self._late_seconds(), backoff(_FIRST_PAUSE, _LONGEST_PAUSE))
