"""The run that a folder's event files make."""

from collections import Counter
from dataclasses import replace
from typing import Any

from ...errors import PermanentError
from ...model import EPOCH, History, Inventory, Note, Run, Text
from ...storage import Place
from ...toolkit import description
from ...toolkit.conventions import as_trainer_history, chosen_name
from ...toolkit.readers import unreadable
from .copies import losses
from .folders import LogFolder
from .merging import merged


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


def read_run(folder: LogFolder) -> Run:
    from .reader import read_event_file

    # What follows damage in our own files is sent again, into a new file.
    logs = [(prefix, read_event_file(file, past_damage=not folder.marker)) for prefix, file in folder.files]
    if folder.marker:
        stored = description.read(folder.marker)
        by_file = [(file, log) for (_, file), (_, log) in zip(folder.files, logs, strict=True)]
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
    writers = Counter(prefix + name for prefix, log in logs for name in log.history.series)
    params: dict[str, object] = {}
    scores = {}
    for log in map(read_event_file, folder.below):
        notes += log.notes
        params |= log.hparams
        for name, series in log.history.series.items():
            scores[f"final/{name}" if name in history.series else name] = float(series.values[-1])
    arguments: dict[str, object] = {}
    for log in sorted(every, key=lambda log: -(log.start_ms or 0)):
        arguments |= log.json_text("args")
        params |= log.hparams | log.json_text("model_config")
    if folder.settings:
        params |= _further_params(folder.settings, params, notes)
    trainer = "output_dir" in arguments or (EPOCH in history.series and not any(prefix for prefix, _ in logs))
    notes += (
        Note.remark("embeddings", "its embeddings for the projector are files, which --files or --all copies")
        * folder.has_embeddings
    )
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
        params=params | arguments,
        arguments=arguments,
        scores=scores,
        history=history,
        unordered=any(count > 1 for count in writers.values()),
        texts=[
            Text(step, prefix + tag, text)
            for prefix, log in logs
            for step, tag, text in log.texts
            if not (tag in ("args", "model_config") and log.json_text(tag))
        ],
        uncarried=sum((log.left_behind for log in every), Counter[str]()),
        notes=notes,
    )


def read_assets(folder: LogFolder) -> Inventory:
    from .listing import assets_of, read_logs

    found, files = Inventory(), [*folder.files, *(("", file) for file in folder.below)]
    for prefix in dict.fromkeys(prefix for prefix, _ in files):
        assets = assets_of(read_logs((file for own, file in files if own == prefix), found))
        found.assets += [replace(asset, name=prefix + asset.name) for asset in assets] if prefix else assets
    return found
