"""Works out one write: what to send, under which names and times, and the manifest that will describe it."""

from dataclasses import dataclass, replace

import numpy as np

from ..contract import Limits
from ..model import History, KeyOptions, Manifest, Run, Status, counted, digest, listed
from .diff import to_send
from .identity import Identity
from .matching import Candidate
from .naming import metric_names, wanted_name
from .params import compare_params, kept_params_note, stored_params, stored_tags
from .timeline import rising, schedule, with_scores

STATUS_TAG = "trainer-sync.status"


@dataclass
class Plan:
    run: Run
    """The run under its stored names, with only the params and scores that the destination lacks."""
    new: History
    manifest: Manifest
    adds_data: bool
    """There are points, params or scores to send, or a write to complete."""
    changes_labels: bool
    """The status, a tag, the description or the parent is out of date."""
    notes: list[str]

    @property
    def points(self) -> int:
        return self.new.points + len(self.run.scores)


def count_points(run: Run, limits: Limits) -> int:
    """How many numbers a destination holds when it has all of the run."""
    history = run.history
    repeats = (
        int((~history.first_epochs()).sum()) if limits.one_epoch_a_step and history.epoch_key in history.series else 0
    )
    return history.points - repeats + len(run.scores)


def forced_changes(run: Run, limits: Limits) -> list[str]:
    """What the destination cannot hold, or its viewer does not show."""
    history, notes = run.history, []
    columns = [series.values for series in history.series.values()] + [np.array(list(run.scores.values()))]
    if not limits.infinities and (count := sum(int(np.isinf(values).sum()) for values in columns)):
        notes.append(f"{counted(count, 'infinite value')} stored as +-1.8e308, the most that this tracker holds")
    if not limits.negative_zero and (count := sum(int((np.signbit(v) & (v == 0)).sum()) for v in columns)):
        notes.append(f"{counted(count, 'value')} of -0.0 stored as 0.0")
    if not limits.shows_repeated_steps and (np.diff(history.steps) <= 0).any():
        count = 0
        for name in history.series.keys() - {history.epoch_key}:
            steps = history.curve(name)[0]
            count += int((steps[:-1] >= np.minimum.accumulate(steps[::-1])[::-1][1:]).sum())
        if count:
            notes.append(
                f"{counted(count, 'point')} stored, but hidden by the default viewer, "
                "which shows only the newest value where steps repeat or go back"
            )
    return notes


def _status(run: Run, found: Candidate | None) -> Status:
    if found is None:
        return run.status
    held = found.manifest
    if held.writing:
        return "incomplete" if found.diff.ahead else run.status
    # An older checkpoint, or a state that has lost its ending, says nothing new about the run.
    older = found.diff.ahead or (not found.diff.behind and held.status == "finished" and run.status != "failed")
    return held.status if older else run.status


def _tag_hashes(tags: dict[str, str]) -> set[str]:
    return {digest(name)[:4] + digest(value)[:4] for name, value in tags.items()}


def _field_hashes(fields: dict[str, str]) -> set[str]:
    return _tag_hashes({f"\0{name}": value for name, value in fields.items()})  # no tag has a NUL


def _changed_fields(run: Run, limits: Limits, had: set[str]) -> dict[str, str]:
    """People edit these in the tracker, so they are sent again only when the source has changed them."""
    fields = {"description": run.description, "parent": run.parent if limits.parents else None}
    return {name: value for name, value in fields.items() if value and not _field_hashes({name: value}) <= had}


def _contents(identity: Identity, found: Candidate | None) -> dict[str, object]:
    """The digests of what the destination will hold."""
    if found is None or not found.diff.ahead:
        held_ending = found.manifest.ending if found and not found.manifest.writing else None
        if found and found.stored and (len(found.stored.history.ending_rows) or found.stored.scores):
            held_ending = held_ending or "partial"
        return {
            "fingerprint": identity.fingerprint,
            "origin": identity.origin,
            "arguments": identity.arguments,
            "arguments_without_paths": identity.arguments_without_paths,
            "records": identity.records,
            "history": identity.history,
            "ending": identity.ending or held_ending,
            "params": identity.params,
        }
    # It will hold a mixture that no source has, so the next push has to read it.
    mixed = found.manifest.writing or found.diff.absent or found.diff.scores
    return {"history": None} if mixed else {}


def plan(run: Run, identity: Identity, options: KeyOptions, limits: Limits, found: Candidate | None) -> Plan:
    """`run` has had the key options applied. Where runs nest, its parent is the id in the destination."""
    notes: list[str] = []
    before = found.manifest if found else Manifest(fingerprint=identity.fingerprint, origin=identity.origin)
    status = _status(run, found)
    manifest = before.model_copy(
        update={"options": options, "trainer": run.trainer or before.trainer, "status": status, "writing": False}
        | {"epoch_key": run.history.epoch_key or before.epoch_key}
        | _contents(identity, found)
    )

    names = metric_names(run, manifest, limits, found.names if found else ())
    odd = {stored: name for name, stored in names.items() if manifest.original_name(stored) != name}
    ours = [(wanted_name(name, run, manifest), names[name]) for name in (*run.history.series, *run.scores)]
    if changed := [f"{wanted} -> {stored}" for wanted, stored in ours if wanted != stored]:
        notes.append(f"{counted(len(changed), 'metric')} renamed to suit the destination: {listed(changed)}")

    params, kept = stored_params(run, limits, notes), list(before.kept_params)
    if found:
        params, changed = compare_params(params, found.stored.params) if found.stored else ({}, kept)
        if changed:
            notes.append(kept_params_note(changed))
        kept = sorted({*kept, *changed})

    tags = {} if found and found.diff.ahead else stored_tags(run, limits, notes)
    if run.trainer or status != "finished" or before.status != "finished":
        tags[STATUS_TAG] = status
    had = set(before.tags.split())
    # The manifest of an interrupted write proves nothing.
    fields = {} if found and found.diff.ahead else _changed_fields(run, limits, set() if before.writing else had)
    hashes = _tag_hashes(tags) | _field_hashes(fields)
    replaced = {entry[:4] for entry in hashes}

    history = replace(run.history, times_ms=rising(run.history.times_ms, -1))
    if found:
        new, scores = to_send(history, found.diff.absent, limits.one_epoch_a_step), found.diff.scores
    else:
        new, scores = history.with_one_epoch_a_step() if limits.one_epoch_a_step else history, run.scores
    as_points = bool(scores) and not limits.summary
    if as_points:
        time = int(history.times_ms[-1]) + 1 if len(history) else run.end_ms or run.start_ms or 0
        new, scores = with_scores(new, scores, history.highest_step, time), {}
    new, manifest = schedule(new, as_points, found.stored.history if found and found.stored else None, manifest)
    manifest = manifest.model_copy(
        update={
            "names": manifest.names | odd,
            "kept_params": tuple(kept),
            "tags": " ".join(sorted(hashes | {entry for entry in had if entry[:4] not in replaced})),
        }
    )
    stored = run.but(
        history=(found.stored.history if found and found.stored and found.diff.ahead else history).renamed(names),
        params=params,
        tags=tags,
        scores={names[name]: value for name, value in scores.items()},
        status=status,
        end_ms=None if status == "running" else max(run.end_ms or 0, manifest.last_time_ms or 0) or None,
        manifest=None,
        # Unhashed, these would tell a plugin where the run lies on this machine.
        origin=None,
        notes=[],
        **{"description": None, "parent": None} | fields if found else {},
    )
    ends = status != before.status and status in ("finished", "failed")
    adds_data = found is None or bool(len(new) or params or scores) or before.writing or ends
    return Plan(stored, new.renamed(names), manifest, adds_data, status != before.status or not hashes <= had, notes)
