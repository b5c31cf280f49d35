"""`--join`: the one run that a job's fragments make. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...model import Attempt, History, Manifest, Note, Record, Run, Text, canonical, counted, listed
from ...model.run import EARLIER_PARAM_TAG, OWN_TAGS, TIMES_TAG
from .resume_points import resume_step, stretch_of

FRAGMENTS_TAG = "trainer-sync.fragments"
"""Each fragment's name and id, the oldest first."""
EARLIER_TAG = "trainer-sync.earlier_tag."
"""Before a tag's name: the other values that earlier fragments have for it."""


def _resume_steps(fragments: Sequence[Run]) -> list[int | None]:
    """For each fragment, the step that it goes on from. None for the first, and for one without a curve."""
    line = None
    steps: list[int | None] = []
    for stretch in map(stretch_of, fragments):
        if line and stretch:
            step = resume_step(line, stretch) or stretch.opening - 1
            steps.append(step)
            line = line.followed_by(stretch, step)
        else:
            steps.append(None)
            line = line or stretch
    return steps


def _parted_at_resume(history: History, line: History, *, shares_folder: bool) -> tuple[History, History]:
    """A later fragment's points for the curve, and those from before it had loaded its step, which is then still 0.

    An evaluation there is of the checkpoint's weights, and no baseline. What only repeats the first attempt's set-up,
    such as Lightning's `hp_metric`, is in neither part. But attempts in one folder are one run without `--join` too,
    and its copy has those repeats. So there they stay, unless they would send a curve back to its start.
    """
    if history.steps.all():
        return history, History()
    kept = {}
    early = {}
    for name in history.series:
        steps, values = history.curve(name)
        earlier_steps, earlier_values = line.curve(name)
        is_repeat = (steps == 0) & np.isin(canonical(values), canonical(earlier_values[earlier_steps == 0]))
        early[name] = (steps == 0) & ~is_repeat
        kept[name] = ~early[name] if shares_folder and not earlier_steps.any() else steps != 0
    return history.pick(kept), history.pick(early)


def _line(fragments: Sequence[Run], steps: Sequence[int | None]) -> tuple[History, list[Attempt]]:
    """The points that have survived, and those that each resume has left behind."""
    line = fragments[0].history
    abandoned = list(fragments[0].abandoned)
    rounded = fragments[0].rounded
    for (before, fragment), step in zip(pairwise(fragments), steps[1:], strict=True):
        if step is not None and (is_dead := line.steps > step).any():
            abandoned.append(Attempt(line.take(is_dead), rounded))
            line = line.take(~is_dead)
        shares_folder = fragment.origin is not None and fragment.origin == before.origin
        resumed, early = _parted_at_resume(fragment.history, line, shares_folder=shares_folder)
        if len(early):
            abandoned.append(Attempt(early, fragment.rounded))
        abandoned += fragment.abandoned
        rounded += fragment.rounded
        line = History.join([line, resumed])
    return replace(line, epoch_key=fragments[-1].history.epoch_key), abandoned


def _latest_and_earlier(mappings: Sequence[Mapping[str, Any]], prefix: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The last value of each name, and a tag with the others that it has had."""
    latest = {name: value for values in mappings for name, value in values.items()}
    earlier: dict[str, dict[str, None]] = {}
    for values in mappings[:-1]:
        for name, value in values.items():
            if value != latest[name] and str(value) != str(latest[name]):  # as text, NaN equals NaN
                earlier.setdefault(prefix + name, {})[str(value)] = None
    return latest, {name: "; ".join(values) for name, values in earlier.items()}


def _tags(fragments: Sequence[Run]) -> dict[str, str]:
    tags, earlier = _latest_and_earlier([fragment.tags for fragment in fragments], EARLIER_TAG)
    derived = (EARLIER_TAG + TIMES_TAG, EARLIER_TAG + "trainer.progress", EARLIER_TAG + OWN_TAGS + "status")
    tags |= {name: values for name, values in earlier.items() if name not in derived}
    if len({fragment.tags.get(TIMES_TAG) for fragment in fragments} - {None}) > 1:
        tags[TIMES_TAG] = "mixed"
    if groups := [fragment.group for fragment in fragments if fragment.group and fragment.group != fragments[0].group]:
        tags[f"{OWN_TAGS}other_groups"] = "; ".join(dict.fromkeys(groups))
    tags[FRAGMENTS_TAG] = "; ".join(
        f"{fragment.name} ({fragment.id})" if fragment.id else fragment.name for fragment in fragments
    )
    return tags


def _scores(fragments: Sequence[Run], line: History) -> tuple[dict[str, float], list[Attempt]]:
    """An earlier fragment's score that a later one has replaced is kept with the abandoned points."""
    scores = dict(fragments[-1].scores)
    replaced: list[Attempt] = []
    for fragment in reversed(fragments[:-1]):
        old = {}
        for name, value in fragment.scores.items():
            if name in line.series or repr(scores.setdefault(name, value)) != repr(value):
                old[name] = value
        if old:
            time = int(fragment.history.times_ms.max(initial=fragment.start_ms or 0))
            replaced.insert(0, Attempt(History.from_records([Record(fragment.history.highest_step, time, old)])))
    return scores, replaced


def _texts(fragments: Sequence[Run]) -> list[Text]:
    """As they were logged, those of abandoned steps too: a copy's file of texts may only grow."""
    texts: list[Text] = []
    seen: set[str] = set()
    for fragment in fragments:
        texts += [text for text in fragment.texts if repr(text) not in seen]
        seen.update(map(repr, fragment.texts))
    return texts


def _manifest(first: Run, last: Run) -> Manifest | None:
    """For copies of ours. The last one's says which files there are to read, and the first one's who the run is."""
    if not (first.manifest and last.manifest):
        return None
    return last.manifest.replace(**first.manifest.contents(), copy_id=first.manifest.copy_id)


def _notes(fragments: Sequence[Run], steps: Sequence[int | None]) -> list[Note]:
    notes = [note for fragment in fragments[:-1] for note in fragment.notes if note.entry or note.level == "warning"]
    resumes = [step for step in steps if step is not None]
    text = f"joined from {counted(len(fragments), 'fragment')}"
    if resumes:
        text += f": the job was resumed from {'step' if len(resumes) == 1 else 'steps'} {listed(resumes)}"
    notes += Note.remark("joined", text, len(fragments))
    return notes + fragments[-1].notes


def joined(earlier: Sequence[Run], run: Run) -> Run:
    """The first fragment, grown by the others, so that its copy goes on. `earlier` has the oldest first."""
    fragments = [*earlier, run]
    first = earlier[0]
    steps = _resume_steps(fragments)
    history, abandoned = _line(fragments, steps)
    scores, replaced = _scores(fragments, history)
    params, earlier_params = _latest_and_earlier([fragment.params for fragment in fragments], EARLIER_PARAM_TAG)
    descriptions = dict.fromkeys(fragment.description for fragment in fragments if fragment.description)
    return run.replace(
        name=first.name,
        id=first.id,
        former_ids=first.former_ids,
        origin=first.origin,
        earlier_origins=first.earlier_origins,
        start_ms=first.start_ms,
        group=first.group,
        has_children=first.has_children,
        manifest=_manifest(first, run),
        times_estimated=any(fragment.times_estimated for fragment in fragments),
        description="\n\n".join(descriptions) or None,
        params=params,
        earlier_lengths=tuple(
            dict.fromkeys(
                length for fragment in fragments for length in fragment.lengths if length not in run.lengths[-1:]
            )
        ),
        tags=_tags(fragments) | earlier_params,
        scores=scores,
        history=history,
        abandoned=(*abandoned, *replaced),
        unordered=any(fragment.unordered for fragment in fragments),
        rounded=tuple(dict.fromkeys(span for fragment in fragments for span in fragment.rounded)),
        other_axes={},  # a tracker's own counter starts again in each fragment
        texts=_texts(fragments),
        uncarried=dict(sum((Counter(fragment.uncarried) for fragment in fragments), Counter[str]())),
        notes=_notes(fragments, steps),
    )
