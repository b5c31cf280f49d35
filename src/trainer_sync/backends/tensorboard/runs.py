"""The run that a folder's event files make."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ...errors import PermanentError
from ...model import EPOCH, Entry, History, Inventory, Note, Run, Text, counted
from ...storage import Place
from ...toolkit import description
from ...toolkit.conventions import as_trainer_history, chosen_name
from ...toolkit.readers import unreadable
from .copies import current_files, losses
from .folders import LogFolder
from .merging import attempts_in, merged

if TYPE_CHECKING:
    from .reader import EventLog


def read_run(folder: LogFolder) -> Run:
    from .reader import read_event_file

    # What follows damage in our own files is sent again, into a new file.
    files = current_files(folder)
    logs = [(prefix, read_event_file(file, past_damage=not folder.marker)) for prefix, file in files]
    if folder.marker:
        stored = description.read(folder.marker)
        by_file = [(file, log) for (_, file), (_, log) in zip(files, logs, strict=True)]
        notes = losses(stored, by_file, is_one_file=folder.is_one_file)
        # Our files are numbered in the order of writing.
        return description.described_run(stored, history=History.join(log.history for _, log in logs), notes=notes)

    notes = [note for _, log in logs for note in log.notes]
    parts = []
    for prefix in dict.fromkeys(prefix for prefix, _ in logs):
        part = merged([log for own, log in logs if own == prefix], notes)
        parts.append(part.renamed({name: prefix + name for name in part.series}))
    history = History.interleave(parts)
    every = [log for _, log in logs]
    attempts = attempts_in(every) if _may_split(folder) else [every]
    sessions = [read_event_file(file) for file in folder.below]
    notes += [note for log in sessions for note in log.notes]
    scores = read_scores(sessions, history, notes)
    params = read_params(every, sessions, folder.settings, notes)
    arguments = params.arguments
    texts = [Text(step, prefix + tag, text) for prefix, log in logs for step, tag, text in log.plain_texts()]
    texts += [Text(*text) for log in sessions for text in log.plain_texts()]
    trainer = "output_dir" in arguments or (EPOCH in history.series and not any(prefix for prefix, _ in logs))
    if len(attempts) > 1 and not any(log.restarts for log in every):
        text = "its steps go back where another event file begins. If the job was resumed there, --join makes one curve"
        notes += Note.remark("could_join_files", text)
    if folder.has_embeddings:
        notes += Note.remark("embeddings", "its embeddings for the projector travel as files")
    history = as_trainer_history(history) if trainer else history
    return Run(
        name=chosen_name(arguments) or folder.name,
        id=folder.id,
        former_ids=folder.former_ids,
        origin=folder.place.resolved,
        trainer=trainer,
        status="incomplete" if "output_dir" in arguments and not len(history.ending_rows) else "finished",
        start_ms=min(filter(None, (log.began_ms for log in every)), default=None),
        end_ms=int(history.times_ms.max()) if len(history) else None,
        params=params.values,
        arguments=arguments,
        scores=scores,
        history=history,
        unordered=any(_has_two_writers([it for it in logs if it[1] in attempt]) for attempt in attempts),
        texts=texts + params.other_values,
        uncarried=sum((log.left_behind for log in every), Counter[str]()),
        notes=notes,
    )


def _has_two_writers(logs: list[tuple[str, "EventLog"]]) -> bool:
    """Of one attempt. The next one's points come after all of its own."""
    writers = Counter(prefix + name for prefix, log in logs for name in log.history.series)
    return any(count > 1 for count in writers.values())


def _may_split(folder: LogFolder) -> bool:
    return len(folder.files) > 1 and not (folder.marker or any(prefix for prefix, _ in folder.files))


def split(folder: LogFolder) -> list[LogFolder]:
    """The folder once for each attempt whose event files it has, the oldest first. Empty unless there are several."""
    from .reader import read_event_file

    if not _may_split(folder):
        return []
    files = {read_event_file(file): file for _, file in folder.files}
    *earlier, last = (
        replace(
            folder,
            files=[("", files[log]) for log in logs],
            other_attempts=[file for log, file in files.items() if log not in logs],
        )
        for logs in attempts_in(list(files))
    )
    if not earlier:
        return []
    return [*(replace(it, below=[], has_embeddings=False, has_files=False) for it in earlier), last]


def read_assets(folder: LogFolder) -> Inventory:
    from .asset_reader import assets_of, read_logs

    found = Inventory()
    files = [*current_files(folder), *(("", file) for file in folder.below)]
    for prefix in dict.fromkeys(prefix for prefix, _ in files):
        logs = read_logs((file for own, file in files if own == prefix), found)
        assets = assets_of(logs, others=found.others)
        for log in logs:
            if folder.marker and log.log.all_params():
                found.others.append(Entry("params", f"params in {log.file}", "a copy has its own in its description"))
        found.assets += [replace(asset, name=prefix + asset.name) for asset in assets] if prefix else assets
    return found


@dataclass
class Params:
    values: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    """The Trainer's, which are among the values too."""
    other_values: list[Text] = field(default_factory=list)
    """A param has one value. Any other that was logged for it, as by a resume, travels as text."""


def _further_params(file: Place, logged: dict[str, Any], notes: list[Note]) -> dict[str, Any]:
    """Those of `hparams.yaml` that the event files lack. There, Lightning joins nested names with a slash."""
    from ...toolkit.yamlfile import read_settings

    try:
        settings = read_settings(file)
    except (PermanentError, OSError) as error:
        notes += unreadable(file, error, of="params")
        return {}
    known = {*logged, *(name.partition("/")[0] for name in logged)}
    return {name: value for name, value in settings.items() if name not in known}


def read_params(
    logs: list["EventLog"], sessions: list["EventLog"], settings: Place | None, notes: list[Note]
) -> Params:
    """`sessions` are the logs of `add_hparams`. Among the run's own logs, the earliest counts."""
    found = Params()
    for log in sessions:
        found.values |= log.hparams
    for log in sorted(logs, key=lambda log: -(log.start_ms or 0)):
        found.arguments |= log.json_text("args")
        found.values |= log.hparams | log.json_text("model_config")
    if settings:
        found.values |= _further_params(settings, found.values, notes)
    found.values |= found.arguments

    # Compared as text, since NaN equals nothing.
    known = {(name, repr(value)) for name, value in found.values.items()}
    for log in (*logs, *sessions):
        for logged in log.all_params():
            for name, value in logged.items():
                if (name, repr(value)) not in known:
                    known.add((name, repr(value)))
                    found.other_values.append(Text(0, f"other_params/{name}", value))
    return found


def read_scores(sessions: list["EventLog"], history: History, notes: list[Note]) -> dict[str, float]:
    """The metrics of `add_hparams`. A score has one value, so the last counts."""
    logged: dict[str, list[float]] = {}
    for log in sessions:
        for name, series in log.history.series.items():
            logged.setdefault(f"final/{name}" if name in history.series else name, []).extend(series.values.tolist())
    for name, values in logged.items():
        earlier = sum(repr(value) != repr(values[-1]) for value in values)
        text = f"{counted(earlier, 'earlier value')} of {name} from add_hparams left out: a final score has one value"
        notes += Note.loss("scores_replaced", text, earlier, of="scores")
    return {name: values[-1] for name, values in logged.items()}
