"""One write to a run on the service, from taking its lease to its last manifest.

Each row goes to a stated line of the run's history, with that line's `_step`. So a request that is repeated, or
arrives late, or comes from a second writer of the same job, replaces lines with themselves and doubles nothing.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import OutdatedError, PermanentError, TemporaryError, TrainerSyncError
from ....model import INDEX, Content, History, Manifest, Run
from ....toolkit import leases
from ....toolkit.waiting import sleep
from .. import layout, summaries
from ..assets.base import size_of
from ..runs import Rows
from ..values import is_same_value, strict_json
from . import heartbeat, ingestion, lease
from .client import Header, RunPath, Service
from .connection import Delayed, still_rate_limited
from .ingestion import NotShown, matches_sent, wait_until_shown

_PAGE_ROWS = 1000
_WIDE_PAGE_ROWS = 10_000
_WIDE_PAGE_POINTS = 200_000
_POST_BYTES = 4 * 2**20
_DISPLAY_FIELDS = {
    "tags": "tags",
    "notes": "notes",
    "displayName": "displayName",
    "groupName": "group",
    "jobType": "jobType",
}
"""For an argument of the mutation that writes a run, the field that gives it back."""


class Position(NamedTuple):
    """Where a run's next row goes. The two differ only if somebody else has logged to the run."""

    line: int
    step: int


class Write:
    """The state of one write: `begin`, then `append`, `confirm` and any uploads, and last `finish`."""

    def __init__(
        self,
        service: Service,
        path: RunPath,
        holder: str,
        run: Run,
        manifest: Manifest,
        before: Header | None,
        start: Position,
    ) -> None:
        self.service = service
        self.path = path
        self.run = run
        self._holder = holder
        self._start = start
        self._header = before
        self._rows = 0
        config = before.config if before else {}
        held = layout.description_in(config)
        self.stored = layout.describe(run, manifest, config, before.summary if before else {})
        self.stored.pop("folders", None)
        self._config = layout.with_axis(layout.exact_config(config, held) | run.params, self.stored["axis"])
        self._labels = layout.labels(self.stored, held, before.labels if before else [], run)
        summary = layout.exact_summary(before.summary, held) if before and held else {}
        is_increment = len(run.history) < manifest.records
        find_edits = summaries.edits_for_follower if is_increment else summaries.edits
        self._edits = find_edits(summary, held, run)
        self.stored["edited"] = sorted(self._edits)
        self._user_keys = {name for name, value in summary.items() if not isinstance(value, dict)}
        self._user_keys -= {*layout.summary(run, self.stored), *layout.BOOKKEEPING, self.stored["axis"]}
        """The names in the summary for which this write has no value."""
        self._summary = summary | layout.summary(run, self.stored) | self._edits
        if summaries.step_of(summary) < self.stored.get("summary_step", -1):  # the service shows an earlier one
            self._summary["_step"] = self.stored["summary_step"]
        self._is_new = before is None
        self._pending_files: dict[str, bytes] = {}
        self._uploaded: dict[str, int] = {}
        self._check_at = 0.0
        self._renew_at = 0.0
        """When to look at the lease next, and when to write it again, by the monotonic clock."""

    @property
    def accepted(self) -> range:
        """The `_step`s of the rows that the service has taken."""
        return range(self._start.step, self._start.step + self._rows)

    @property
    def name(self) -> str:
        return self._header.name if self._header else self.run.name

    def _store(self, **fields: Any) -> bool:
        """Write the config, with the description and its lease. True if that made the run."""
        config = {
            key: {"value": strict_json(value)} for key, value in (self._config | layout.as_config(self.stored)).items()
        }
        identity = {"id": self._header.node["id"]} if self._header else self.path._asdict()
        self._header, inserted = self.service.upsert(**identity, **fields, config=json.dumps(config), urgent=True)
        return inserted

    def _store_lease(self, **fields: Any) -> bool:
        self.stored["lease"] = lease.new_lease(self._holder, self.accepted.start, self.accepted.stop)
        self._renew_at = time.monotonic() + leases.SECONDS / 3
        self._check_at = self._renew_at
        return self._store(**fields)

    def begin(self) -> None:
        """Take the run. Raises `OutdatedError` once a rival has shown itself, for the run to be looked at again."""
        run = self.run
        before = self._header
        if before:
            self._refuse_uncounted_rows(before)
        self._display_fields: dict[str, Any] = {"tags": self._labels, "notes": run.description}
        self._display_fields["jobType"] = layout.job_type(run.tags)
        if before is None:
            self._display_fields |= {"displayName": run.name, "groupName": run.group and layout.group_name(run.group)}
        inserted = self._store_lease(**self._display_fields, summaryMetrics=json.dumps(strict_json(self._summary)))
        assert self._header is not None
        if not inserted and self.stored.get("writer") == self._holder:
            self._check_at = time.monotonic() + lease.PAUSE_SECONDS / 3
        elif not inserted:
            self._wait_out_rivals(before)
        self.stored["writer"] = self._holder
        kept = self._header.config
        self.stored["exact_params"] |= {name: value for name, value in self._config.items() if name not in kept}
        heartbeat.start(self.service.login, self.path)

    def _has_rows_from(self, step: int) -> bool:
        return next(ingestion.rows_from(self.service, self.path, step), None) is not None

    def _refuse_uncounted_rows(self, before: Header) -> None:
        """Somebody who has resumed the run with the SDK may have logged to the lines that this write would take."""
        if lease.lease_in(before) or not layout.was_opened_by_sdk(before.config):
            return
        step = self._start.step
        if self._has_rows_from(step):
            wait_until_shown(self.service, "counts", 1, lambda: self.service.header(self.path).next_step > step)
            raise OutdatedError(f"Somebody has just logged to {self.path}. Run the same command again.")

    def _is_ours(self, header: Header) -> bool:
        return lease.lease_in(header).get("holder") == self._holder

    def _wait_out_rivals(self, before: Header | None) -> None:
        """Return if our new lease has held. Otherwise wait for the other writer, and raise."""
        if before:
            sleep(lease.PAUSE_SECONDS)
            now = self.service.header(self.path)
            if not self._is_ours(now):
                raise lease.contended(self.path)
            # The counts may be catching up with the last write, and may not show a rival's rows yet.
            is_as_long = now.lines <= max(before.lines, self._start.line)
            if is_as_long and not self._has_rows_from(max(before.next_step, self._start.step)):
                return
            if self._is_ours(before):  # more likely, these are the late rows of our own last try
                raise OutdatedError(f"{self.service.server} is still processing {self.path}. Push again in a while.")

        def is_over() -> bool:
            now = self.service.header(self.path)
            return not self._is_ours(now) or now.node["state"] != "running"

        # Our lease has replaced that of a writer who is at work, and who will put it back or finish.
        lease.wait_for_rival(str(self.path), leases.SECONDS / 2, is_over)
        raise lease.contended(self.path)

    def _merge_user_edits(self, header: Header) -> None:
        """W&B replaces a config, a summary and the tags whole, which would undo what people do during a long write."""
        config = layout.exact_config(header.config, self.stored)
        self._config = layout.with_axis(config, self.stored["axis"])
        for name, value in layout.flat_summary(header.summary).items():
            if name not in self._summary or (name in self._user_keys and not is_same_value(self._summary[name], value)):
                self._summary[name] = value
                self._user_keys.add(name)
        for argument, field in _DISPLAY_FIELDS.items():
            if self._display_fields.get(argument) is not None:
                self._display_fields[argument] = header.node[field]

    def _with_lease(self, action: Callable[[], object]) -> None:
        """Act with the lease checked, even if a rate limit comes between."""
        for _ in range(10):
            with suppress(Delayed):
                if time.monotonic() >= self._check_at:
                    header = self.service.header(self.path)
                    is_ours = self._is_ours(header)
                    if is_ours:
                        self._merge_user_edits(header)
                    if not is_ours and lease.now_ms() > self.stored["lease"]["until_ms"]:
                        raise TemporaryError(
                            f"The lock on {self.path} expired during the write. Run the same command again."
                        )
                    self._check_at = self._renew_at
                    if not is_ours or time.monotonic() >= self._renew_at:
                        self._store_lease()
                action()
                return
            self._check_at = 0
        raise still_rate_limited(self.service.server)

    def keep_lease(self) -> None:
        self._with_lease(lambda: None)

    def save(self) -> None:
        self._with_lease(self._store_lease)

    def post_lines(self, name: str, offset: int, lines: Sequence[str]) -> None:
        """Send lines to one of the run's streams, from line `offset` on, in posts of about `_POST_BYTES`."""
        posts: dict[int, list[str]] = {}
        size = 0
        for line in lines:
            size += len(line)
            posts.setdefault(size // _POST_BYTES, []).append(line)
        for content in posts.values():
            self.keep_lease()
            self.service.post(self.path, {"files": {name: {"offset": offset, "content": content}}})
            offset += len(content)

    def _post_rows(self, rows: Sequence[Mapping[str, Any]]) -> None:
        lines = [json.dumps(row, separators=(",", ":")) for row in rows]
        self.post_lines("wandb-history.jsonl", self._start.line + self._rows, lines)
        self._rows += len(rows)

    def append(self, history: History) -> None:
        rows = list(layout.rows(history, self.stored, self.accepted.stop))
        self._post_rows(rows)
        self._summary = self._summary | rows[-1] | layout.summary(self.run, self.stored) | self._edits

    def append_media(self, rows: Sequence[dict[str, Any]]) -> None:
        first = self.accepted.stop
        self._post_rows(rows)
        self.save()  # so that a push after a kill waits for these rows
        self._summary = layout.with_media(self._summary, rows, self.stored)
        self.post_lines("wandb-summary.json", 0, [json.dumps(self._summary)])
        missing = set(range(first, self.accepted.stop))

        def count() -> int:
            self.keep_lease()
            for low in range(min(missing), self.accepted.stop, _PAGE_ROWS):
                missing.difference_update(
                    row.get("_step") for row in self.service.rows(self.path, low, low + _PAGE_ROWS)
                )
            return len(rows) - len(missing)

        wait_until_shown(self.service, "rows", len(rows), count)

    def confirm(self, sent: History) -> None:
        """Read back the rows of this write, and no others."""
        summary = {"offset": 0, "content": [json.dumps(self._summary)]}
        self.service.post(self.path, {"files": {"wandb-summary.json": summary}})
        if self._rows != len(sent):
            raise TemporaryError(f"{self.service.server} got {self._rows:,} of {len(sent):,} rows. Push again.")
        shown = 0
        first = self._start.step
        width = min(max(_WIDE_PAGE_POINTS // max(len(sent.series), 1), _PAGE_ROWS), _WIDE_PAGE_ROWS)

        def count_rows() -> int:
            nonlocal shown, width
            while shown < len(sent):
                self.keep_lease()
                stop = min(shown + width, len(sent))
                page = {row.get("_step"): row for row in self.service.rows(self.path, first + shown, first + stop)}
                reached = next((index for index in range(shown, stop) if first + index not in page), stop)
                rows = Rows().read(page[first + index] for index in range(shown, reached))
                if not matches_sent(sent.between(shown, reached), rows, self.stored["axis"]):
                    raise TemporaryError(
                        f"{self.service.server} returns rows of {self.path} that differ from those sent."
                    )
                shown = reached
                if reached < stop:
                    width = _PAGE_ROWS  # in case the server thins out a page that is wider than the SDK's
                    break
            return shown

        try:
            if len(sent):
                wait_until_shown(self.service, "rows", len(sent), count_rows)
        except NotShown:
            with suppress(TrainerSyncError):  # so that the next push waits for these rows too
                self.save()
            raise
        self._confirm_scores()

    def _confirm_scores(self) -> None:
        sent = layout.final_values(self.run)
        wanted = {name: value for name, value in sent.items() if not (name.startswith("_") or name in self._edits)}

        def count(header: Header) -> int:
            self.keep_lease()
            held = layout.flat_summary(header.summary)
            return sum(name in held and is_same_value(value, held[name]) for name, value in wanted.items())

        assert self._header is not None
        if count(self._header) < len(wanted):
            wait_until_shown(self.service, "scores", len(wanted), lambda: count(self.service.header(self.path)))

    def upload_file(self, path: str, local: Path) -> None:
        """A new run's small files wait for the index, since one query gives the addresses for them all."""
        pending_bytes = sum(map(len, self._pending_files.values()))
        if not self._is_new or pending_bytes + local.stat().st_size > _POST_BYTES:
            self._upload_pending()
            self.upload({path: local})
            return
        self._pending_files[path] = local.read_bytes()
        if path == INDEX:
            self._upload_pending()

    def _upload_pending(self) -> None:
        pending = self._pending_files
        self._pending_files = {}
        try:
            self.upload(pending)
        except PermanentError as error:
            # The next try finds the run there and sends them one by one, so that a refusal keeps no other file back.
            raise TemporaryError(str(error)) from error

    def upload(self, files: Mapping[str, Content]) -> None:
        sizes = {name: size_of(content) for name, content in files.items()}
        self.service.upload(self.path, files, self.keep_lease)
        self._uploaded |= sizes

    def files(self) -> dict[str, int]:
        """The run's files, once the service has heard of the new ones from its object store."""
        self._upload_pending()
        new = self._uploaded
        self._uploaded = {}
        held = dict[str, int]()
        if not new:
            return self.service.files(self.path)

        def count() -> int:
            self.keep_lease()
            held.update(self.service.files(self.path))
            return sum(held.get(name, -1) >= size for name, size in new.items())

        self.service.post(self.path, {"uploaded": list(new)})  # a self-managed server has no other way to hear of them
        wait_until_shown(self.service, "files", len(new), count)
        return held

    def rename(self, name: str) -> None:
        self.stored["name"] = name
        self._with_lease(lambda: self._store_lease(displayName=name))
        self._display_fields["displayName"] = name

    def finish(self, manifest: Manifest) -> None:
        self._upload_pending()
        self.stored["summary_step"] = int(summaries.step_of(self._summary))
        if self.run.status != "running":
            self.keep_lease()
            heartbeat.stop(self.service.login, self.path)
            self.service.post(self.path, {"complete": True, "exitcode": layout.exit_code(self.run)})

        def store() -> None:
            leased = self.stored
            self.stored = layout.finished(leased, manifest, self._start.line + self._rows)
            try:
                self._store(**self._display_fields)  # a rival's first write may have replaced the name and the tags
            finally:
                self.stored = leased

        self._with_lease(store)

    def abandon(self) -> None:
        if self.run.status != "running":
            heartbeat.stop(self.service.login, self.path)
