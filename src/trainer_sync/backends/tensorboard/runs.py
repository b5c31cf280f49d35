"""The run that a folder's event files make. Start at `read_run`.

Its params and final scores come from hparams records, the Trainer's texts and Lightning's file.
"""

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

    if folder.marker:
        return _read_copy(folder, folder.marker)
    logs = [(prefix, read_event_file(file)) for prefix, file in current_files(folder)]
    all_logs = [log for _, log in logs]
    notes = [note for log in all_logs for note in log.notes]
    history = _merged_splits(logs, notes)
    attempts = attempts_in(all_logs) if _may_split(folder) else [all_logs]

    sessions = [read_event_file(file) for file in folder.hparams_files]
    for log in sessions:
        notes += log.notes
    scores = read_scores(sessions, history, notes)
    params = read_params(all_logs, sessions, folder.settings, notes)
    notes += _remarks(folder, attempts)

    has_arguments = "output_dir" in params.arguments
    trainer = has_arguments or (EPOCH in history.series and not folder.has_splits)
    if trainer:
        history = as_trainer_history(history)
    return Run(
        name=chosen_name(params.arguments) or folder.name,
        id=folder.id,
        former_ids=folder.former_ids,
        origin=folder.place.resolved,
        trainer=trainer,
        status="incomplete" if has_arguments and not len(history.ending_rows) else "finished",
        start_ms=min(filter(None, (log.began_ms for log in all_logs)), default=None),
        end_ms=int(history.times_ms.max()) if len(history) else None,
        params=params.values,
        arguments=params.arguments,
        scores=scores,
        history=history,
        unordered=_has_two_writers(logs, attempts),
        texts=_texts(logs, sessions) + params.other_values,
        uncarried=sum((log.left_behind for log in all_logs), Counter[str]()),
        notes=notes,
    )


def _read_copy(folder: LogFolder, marker: Place) -> Run:
    """A run that trainer-sync wrote."""
    from .reader import read_event_file

    # What follows damage in our own files is sent again, into a new file.
    logs = [(file, read_event_file(file, past_damage=False)) for _, file in current_files(folder)]
    stored = description.read(marker)
    notes = losses(stored, logs, is_one_file=folder.is_one_file)
    # Our files are numbered in the order of writing.
    return description.described_run(stored, history=History.join(log.history for _, log in logs), notes=notes)


def _merged_splits(logs: list[tuple[str, "EventLog"]], notes: list[Note]) -> History:
    """One history of all the files. Each comes with the prefix of its split, which its metrics get."""
    splits = []
    for prefix in dict.fromkeys(prefix for prefix, _ in logs):
        history = merged([log for own, log in logs if own == prefix], notes)
        splits.append(history.renamed({name: prefix + name for name in history.series}))
    return History.interleave(splits)


def _texts(logs: list[tuple[str, "EventLog"]], sessions: list["EventLog"]) -> list[Text]:
    texts = [Text(step, prefix + tag, text) for prefix, log in logs for step, tag, text in log.plain_texts()]
    return texts + [Text(*text) for log in sessions for text in log.plain_texts()]


def _remarks(folder: LogFolder, attempts: list[list["EventLog"]]) -> list[Note]:
    notes: list[Note] = []
    if len(attempts) > 1 and not any(log.restarts for attempt in attempts for log in attempt):
        text = "its steps go back where another event file begins. If the job was resumed there, --join makes one curve"
        notes += Note.remark("could_join_files", text)
    if folder.has_embeddings:
        notes += Note.remark("embeddings", "its embeddings for the projector travel as files")
    return notes


def _has_two_writers(logs: list[tuple[str, "EventLog"]], attempts: list[list["EventLog"]]) -> bool:
    """Whether two files of one attempt have the same metric. The next attempt's points come after all of theirs."""
    for attempt in attempts:
        writers = Counter(prefix + name for prefix, log in logs if log in attempt for name in log.history.series)
        if any(count > 1 for count in writers.values()):
            return True
    return False


def _may_split(folder: LogFolder) -> bool:
    return len(folder.files) > 1 and not (folder.marker or folder.has_splits)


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
    return [*(replace(attempt, hparams_files=[], has_embeddings=False, has_files=False) for attempt in earlier), last]


def read_assets(folder: LogFolder) -> Inventory:
    from .asset_reader import assets_of, read_logs

    inventory = Inventory()
    files = [*current_files(folder), *(("", file) for file in folder.hparams_files)]
    for prefix in dict.fromkeys(prefix for prefix, _ in files):
        logs = read_logs((file for own, file in files if own == prefix), inventory)
        assets = assets_of(logs, others=inventory.others)
        for log in logs:
            if folder.marker and log.log.all_params():
                inventory.others.append(
                    Entry("params", f"params in {log.file}", "a copy has its own in its description")
                )
        inventory.assets += [replace(asset, name=prefix + asset.name) for asset in assets] if prefix else assets
    return inventory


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
    logged_names = {*logged, *(name.partition("/")[0] for name in logged)}
    return {name: value for name, value in settings.items() if name not in logged_names}


def read_params(
    logs: list["EventLog"], sessions: list["EventLog"], settings: Place | None, notes: list[Note]
) -> Params:
    """`sessions` are the logs of `add_hparams`. Among the run's own logs, the earliest counts."""
    params = Params()
    for log in sessions:
        params.values |= log.hparams
    for log in sorted(logs, key=lambda log: -(log.start_ms or 0)):
        params.arguments |= log.json_text("args")
        params.values |= log.hparams | log.json_text("model_config")
    if settings:
        params.values |= _further_params(settings, params.values, notes)
    params.values |= params.arguments

    # Compared as text, since NaN equals nothing.
    seen = {(name, repr(value)) for name, value in params.values.items()}
    for log in (*logs, *sessions):
        for logged in log.all_params():
            for name, value in logged.items():
                if (name, repr(value)) not in seen:
                    seen.add((name, repr(value)))
                    params.other_values.append(Text(0, f"other_params/{name}", value))
    return params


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
