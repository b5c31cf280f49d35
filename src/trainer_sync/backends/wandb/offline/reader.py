"""Reads `run-*` and `offline-run-*` folders."""

import json
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from ....contract import Scope
from ....errors import PermanentError
from ....model import UNKNOWN, Fate, Note, Run, Status, listed
from ....storage import Place
from ....toolkit.readers import Damaged, dead_links, refuse_lfs_pointer
from .. import layout, provenance, summaries, summary_file
from ..runs import TENSORBOARD_FEATURES, Rows, RunInfo, run_from
from ..sdk import record_class
from .framing import HEADER, CutOff, payloads

_EXITS: dict[int, Status] = {0: "finished", 255: "incomplete"}
_TYPED = ("number", "integer", "boolean", "text")
_SET_STEP_FEATURE = 61
RUN_FOLDER = re.compile(r"(offline-)?run-\d{8}_\d{6}-.+")
_COPY = re.compile(r"( copy( \d+)?| - Copy| \(\d+\))+(?=\.wandb$)")
"""What Finder, Explorer and browsers add to the name of a second copy."""


def records(file: Place) -> Generator[Any]:
    record = record_class()
    with file.open() as stream:
        head = stream.read(32)
        refuse_lfs_pointer(head, file)
        version = head[len(HEADER)] if head.startswith(HEADER) and len(head) > len(HEADER) else 0
        newest_version = int("number" in record().history.item.add().DESCRIPTOR.fields_by_name)
        if version > newest_version:
            raise PermanentError(f"{file} is in format {version}, which needs a newer SDK. Run: pip install -U wandb")
        stream.seek(0)
        yield from map(record.FromString, payloads(stream))


def _value(item: Any) -> Any:
    if text := item.value_json:
        try:
            return float(text) if "." in text else json.loads(text)
        except ValueError:
            return json.loads(text)
    given = {described.name: value for described, value in item.ListFields()}
    if "json" in given:
        return json.loads(given["json"])
    return next((given[name] for name in _TYPED if name in given), None)


def _put(target: dict[str, Any], items: Iterable[Any]) -> dict[str, Any]:
    for item in items:
        *parents, key = item.nested_key or (item.key,)
        inner = target
        for name in parents:
            if not isinstance(inner.get(name), dict):
                inner[name] = {}
            inner = inner[name]
        inner[key] = _value(item)
    return target


def _apply_change(target: dict[str, Any], change: Any) -> None:
    _put(target, change.update)
    for item in change.remove:
        *parents, key = item.nested_key or (item.key,)
        inner: Any = target
        for name in parents:
            inner = inner.get(name) if isinstance(inner, dict) else None
        if isinstance(inner, dict):
            inner.pop(key, None)


def _apply_features(info: RunInfo, telemetry: Any) -> None:
    used = {described.number for described, _ in telemetry.feature.ListFields()}
    info.from_tensorboard |= not TENSORBOARD_FEATURES.isdisjoint(used)
    info.chooses_steps |= _SET_STEP_FEATURE in used


def _apply_run(info: RunInfo, run: Any) -> None:
    _apply_features(info, run.telemetry)
    info.name = run.display_name or info.name
    info.project = run.project or info.project
    info.entity = run.entity or info.entity
    info.start_ms = info.start_ms or run.start_time.ToMilliseconds() or None
    info.labels = list(run.tags) or info.labels
    info.description = run.notes or info.description
    info.group = run.run_group or info.group
    info.sweep = run.sweep_id or info.sweep
    info.job_type = run.job_type or info.job_type
    info.provenance |= provenance.tags_from({"git": {"commit": run.git.commit, "remote": run.git.remote_url}})
    _apply_change(info.config, run.config)
    _apply_change(info.summary, run.summary)


def _apply_record(info: RunInfo, kind: str | None, record: Any) -> None:
    if kind in ("summary", "config"):
        _apply_change(getattr(info, kind), getattr(record, kind))
    elif kind == "run":
        _apply_run(info, record.run)
    elif kind == "metric" and record.metric.step_metric:
        info.axes[record.metric.name or record.metric.glob_name] = record.metric.step_metric
    elif kind == "telemetry":
        _apply_features(info, record.telemetry)
    elif kind == "environment":
        info.provenance |= provenance.tags_from(MessageToDict(record.environment))
    elif kind == "tbrecord":
        info.from_tensorboard = True
    elif kind == "exit":
        info.status = _EXITS.get(record.exit.exit_code, "failed")
        info.has_exit = True
    elif kind == "stats":
        info.left_behind["system"] = max(info.left_behind["system"], len(record.stats.item))
    elif kind in ("output_raw", "output", "output_logger"):
        info.left_behind["console"] = 1
    elif kind == "artifact":
        info.left_behind["artifacts"] += layout.is_users_artifact(record.artifact.type)
    elif kind is None:
        info.left_behind["records of an unknown type"] += 1


def _rows(file: Place, info: RunInfo) -> Iterator[dict[str, Any]]:
    """The file's history rows. Its other records go into `info`."""
    info.status = "incomplete"
    info.has_exit = False
    try:
        for record in records(file):
            kind = record.WhichOneof("record_type")
            if kind == "history":
                row = _put({}, record.history.item)
                yield {"_step": record.history.step.num} | row if record.history.HasField("step") else row
            else:
                _apply_record(info, kind, record)
    except (Damaged, DecodeError, ValueError, RecursionError) as damage:
        problem = damage if isinstance(damage, Damaged) else "a record that cannot be decoded"
        text = f"{file} has {problem}; only what comes before it is read"
        # A kill leaves the start of one record. Behind other damage, there may be any number of rows.
        info.notes += Note.loss("file_cut_off", text, of=UNKNOWN if isinstance(damage, CutOff) else "points")
        return
    if info.status == "incomplete":
        info.notes += Note.warning("no_end", f"{file} does not record the run's end, so its last rows may be missing")


def _session_values(info: RunInfo) -> dict[str, Any]:
    named = {name: value for name, value in info.config.items() if not name.startswith("_")}
    scores = {name: value for name, value in info.summary.items() if isinstance(value, int | float)}
    named |= {name: value for name, value in scores.items() if not name.startswith("_")}
    return named | {f"the tag {label}": True for label in info.labels} | {"the notes": info.description}


def _replaced_by_a_resume(earlier: list[dict[str, Any]], last: dict[str, Any], rows: Rows) -> list[Note]:
    """A note of the values that a later session has replaced. As in W&B, the last session's count."""
    names = {
        name
        for session in earlier
        for name, value in session.items()
        if value is not None and repr(last.get(name)) != repr(value) and name not in rows.history.series
    }
    text = f"a resume replaced these values, and only the earlier folders have the old ones: {listed(sorted(names))}"
    return Note.loss("replaced_by_resume", text, len(names), of="earlier values", fate=Fate.NOT_CHOSEN)


def _metadata(file: Place) -> Any:
    """Where an older SDK keeps the environment. The file travels too, so one that cannot be parsed loses nothing."""
    try:
        return json.loads((file.parent / "files" / "wandb-metadata.json").read(2**24))
    except (OSError, ValueError, RecursionError, PermanentError):
        return None


def saved_summary(file: Place) -> Place:
    return file.parent / "files" / summary_file.NAME


@dataclass
class _Sessions:
    """What reading a run's files in turn finds out about them."""

    earlier: list[dict[str, Any]] = field(default_factory=list)
    """The config, scores, tags and notes at the end of each file but the last."""
    last_step: float = -1
    """The `_step` of the last file's last row, before any renumbering."""


@dataclass
class RunFiles:
    """The files of one run id, in the order of writing, with what the newest says at its top."""

    info: RunInfo
    files: list[Place] = field(default_factory=list)

    def _joined(self, info: RunInfo, so_far: Rows, sessions: _Sessions) -> Iterator[dict[str, Any]]:
        """The rows of all files. Offline, a resumed run counts from 0 again; here it counts on, as it would online."""
        seen = set[tuple[str, str]]()
        shifts = dict[tuple[str, str], int]()
        for index, file in enumerate(self.files):
            before = frozenset(seen)
            shift = None
            if index > 0:
                sessions.earlier.append(deepcopy(_session_values(info)))
            row: dict[str, Any] = {}
            for row in _rows(file, info):
                step = row.get("_step")
                moment = (str(step), str(row.get("_timestamp")))
                if shift is None:
                    if moment not in shifts and step == 0 and so_far.count and not info.chooses_steps:
                        shifts[moment] = so_far.next_step
                        info.notes += Note.remark(
                            "rows_renumbered",
                            f"{file} counts its rows from 0 again; they follow on from {so_far.next_step:,}",
                        )
                    shift = shifts.setdefault(moment, 0)
                if index < len(self.files) - 1:
                    seen.add(moment)
                if moment not in before:  # a folder that was copied
                    yield row | {"_step": step + shift} if shift and isinstance(step, int | float) else row
            sessions.last_step = summaries.step_of(row)

    def _add_saved_summaries(self, info: RunInfo, rows: Rows, last_step: float) -> None:
        for file in reversed(self.files):
            if not (saved := saved_summary(file)).is_file():
                continue
            values = summary_file.parse(partial(saved.read, 2**28), saved, info.notes)
            if file is self.files[-1] and not info.has_exit:
                summary_file.add_after_cut(info, rows, values, last_step)
            else:
                summary_file.add_missing(info, rows, values)

    def stats(self) -> tuple[object, ...]:
        """The stats of every file that `read_rows` reads."""
        saved = map(saved_summary, self.files)
        return tuple(file.stat() for file in (*self.files, *(file for file in saved if file.is_file())))

    def read_rows(self, *, keep_media: bool = False) -> tuple[RunInfo, Rows]:
        info = RunInfo(self.info.id, rounded=())
        rows = Rows(keep_media=keep_media)
        sessions = _Sessions()
        rows.read(self._joined(info, rows, sessions))
        if layout.description_in(info.config) is None:
            self._add_saved_summaries(info, rows, sessions.last_step)
            info.notes += _replaced_by_a_resume(sessions.earlier, _session_values(info), rows)
        info.end_ms = int(rows.history.times_ms.max(initial=info.start_ms or 0)) or None
        return info, rows

    def read(self) -> Run:
        info, rows = self.read_rows()
        if provenance.PROGRAM not in info.provenance:
            info.provenance = provenance.tags_from(_metadata(self.files[-1])) | info.provenance
        return run_from(info, rows)

    def sizes(self) -> dict[str, int]:
        """The size of each of the user's files. Where several folders have one, the newest counts."""
        sizes = {path: size for file in self.files for path, size in (file.parent / "files").sizes().items()}
        return {path: size for path, size in sizes.items() if layout.is_users_file(path)}

    def times(self) -> dict[str, float]:
        return {path: time for file in self.files for path, time in (file.parent / "files").times().items()}

    def file(self, path: str) -> Place:
        copies = [file.parent / "files" / path for file in reversed(self.files)]
        return next((copy for copy in copies if copy.is_file()), copies[0])


def read_head(file: Place) -> RunInfo:
    """What the run record at the top of the file says, without reading any row."""
    info = RunInfo(file.name.removesuffix(".wandb").removeprefix("run-"))
    try:
        with closing(records(file)) as stream:
            for record in islice(stream, 10):
                if record.HasField("run"):
                    info.id = record.run.run_id or info.id
                    _apply_run(info, record.run)
                    break
    except (Damaged, DecodeError, ValueError, RecursionError, PermanentError):  # reading the run reports it
        pass
    return info


def newest_description(files: Sequence[Place]) -> dict[str, Any] | None:
    """The newest description in these files, or None if they are not those of a copy."""
    descriptions = (layout.description_in(read_head(file).config) for file in reversed(files))
    return next(filter(None, descriptions), None)


def leading_summary(file: Place) -> dict[str, Any] | None:
    """The summary that follows the run record in a file of ours. The first release wrote none there."""
    with suppress(Damaged, DecodeError, ValueError), closing(records(file)) as stream:
        for record in islice(stream, 1, 2):
            if record.HasField("summary"):
                return _put({}, record.summary.update)
    return None


def _wandb_files(root: Place, scope: Scope) -> Iterator[Place]:
    if root.is_file():
        yield root
        return
    for _, folder, listing in root.walk(scope.skip, scope.notes):
        links = dead_links(listing, lambda name: name.endswith(".wandb"))
        scope.notes += links
        if files := [file for name, file in listing.files.items() if name.endswith(".wandb")]:
            listing.folders.clear()
            yield from files
        elif RUN_FOLDER.fullmatch(folder.name) and "files" in listing.folders and not links:
            scope.notes += Note.loss("damaged_runs", f"{folder} left out: it has no .wandb file", of="runs")


def _in_writing_order(files: list[Place]) -> list[RunFiles]:
    """Each of one run's files on its own, with what it says at its top."""
    sessions = [RunFiles(read_head(file), [file]) for file in files]
    sessions.sort(key=lambda session: session.files[0].parent.name.removeprefix("offline-"))
    # Each folder of a copy has the start of the training, and not that of its writing.
    if not any(layout.CONFIG_KEY in session.info.config for session in sessions):
        sessions.sort(key=lambda session: session.info.start_ms or 0)
    return sessions


def find_runs(root: Place, scope: Scope) -> Iterator[RunFiles]:
    by_name: dict[str, list[Place]] = {}
    for file in _wandb_files(root, scope):
        by_name.setdefault(_COPY.sub("", file.name), []).append(file)
    for files in by_name.values():
        sessions = _in_writing_order(files)
        # People reuse ids such as `baseline` across projects.
        projects = [*dict.fromkeys(session.info.project for session in sessions if session.info.project)] or [""]
        for project in projects:
            own = [session for session in sessions if (session.info.project or projects[0]) == project]
            # A file that is cut off within its first record names no project.
            newest = next((session for session in reversed(own) if session.info.project), own[-1])
            yield RunFiles(newest.info, [file for session in own for file in session.files])
