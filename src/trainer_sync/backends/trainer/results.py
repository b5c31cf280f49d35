"""The scores in `*_results.json`: final ones beside the root state, and those of single checkpoints."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...model import History, Note, Record, Run, Text, counted, listed
from ...storage import Place
from ...toolkit.conventions import CLOSING_KEYS, is_timing
from ...toolkit.readers import leaves, number
from ..benchmarks.detect import has_results
from .log_history import metric_name
from .sidefiles import Files, json_object, read_or_note

Scores = dict[int, dict[str, float]]
"""By step."""


def results_files(files: Files) -> list[Place]:
    # all_results.json gathers the others, and keeps stale entries, so it goes first and they override it.
    names = sorted(files, key=lambda name: name != "all_results.json")
    return [files[name] for name in names if name.endswith("_results.json") and not has_results(files[name])]


def _lacks_split(key: str, history: History) -> bool:
    return not key.startswith(("eval_", "test_")) and metric_name((key,)) not in history.series


def _read_results(files: Files, history: History, notes: list[Note]) -> dict[str, Any]:
    """The values in one folder's results files, by metric."""
    results: dict[str, Any] = {}
    overridden = []
    for file in results_files(files):
        split = file.name.removesuffix("_results.json")
        for key, whole in (read_or_note(json_object, file, notes) or {}).items():
            if key in ("epoch", "step"):
                continue
            if key.startswith("predict_"):
                key = f"test_{key}"
            elif split in ("eval", "test", "predict") and _lacks_split(key, history):
                # `perplexity` in eval_results.json is no training metric, though all_results.json cannot tell.
                results.pop(metric_name((key,)), None)
                key = f"{'eval' if split == 'eval' else 'test'}_{key}"
            for path, value in leaves((key,), whole):
                if value is None:
                    continue
                name = metric_name(path)
                if str(results.get(name, value)) != str(value) and not is_timing(name):
                    overridden.append(f"{name} is {value} in {file.name}, not {results[name]}")
                results[name] = value
    if overridden:
        notes += Note.remark(
            "results_disagree",
            f"the results files disagree with each other, and the later one counts: {listed(overridden)}",
        )
    return results


def final_scores(files: Files, history: History, notes: list[Note]) -> tuple[dict[str, float], list[Text]]:
    """The results that the history does not end with: numbers as scores, and anything else as text."""
    scores = {}
    texts = []
    timings = 0
    disagreeing = []
    for name, value in _read_results(files, history, notes).items():
        score = number(value)
        _, curve = history.curve(name)
        if score is None:
            texts.append(Text(history.last_step, name, value))
        elif not len(curve):
            scores[name] = score
        elif score == curve[-1] or (np.isnan(score) and np.isnan(curve[-1])):
            continue
        elif is_timing(name):
            timings += 1
        else:
            scores[f"final/{name}"] = score
            disagreeing.append(f"final/{name}")
    if disagreeing:
        notes += Note.remark(
            "results_disagree",
            f"the results files disagree with the end of a curve, and are kept as {listed(disagreeing)}",
        )
    if timings:
        notes += Note.remark(
            "results_timings",
            f"{counted(timings, 'timing')} in the results files left out, since the history has its own",
            timings,
        )
    return scores, texts


def checkpoint_scores(
    checkpoints: Iterable[tuple[int, Files]], history: History, notes: list[Note]
) -> tuple[Scores, list[Text]]:
    """`checkpoints` has each one's step and files. A curve that the Trainer logged stays as it is."""
    scores: Scores = {}
    texts: dict[tuple[int, str], Text] = {}
    for step, files in sorted(checkpoints, key=lambda checkpoint: checkpoint[0]):
        for name, value in _read_results(files, history, notes).items():
            score = number(value)
            steps, curve = history.curve(name)
            if score is None:
                texts[step, name] = Text(step, name, value)
            elif not (len(curve) or name.removeprefix("train/") in CLOSING_KEYS):
                scores.setdefault(step, {})[name] = score
            elif not (is_timing(name) or np.isclose(curve[steps == step], score, 0, 0, equal_nan=True).any()):
                scores.setdefault(step, {})[f"checkpoint/{name}"] = score
    if names := list(dict.fromkeys(name for at_step in scores.values() for name in at_step)):
        notes += Note.remark(
            "checkpoint_results",
            f"the results files in {counted(len(scores), 'checkpoint')} give points of {listed(names)}",
        )
    return scores, list(texts.values())


def with_checkpoint_scores(run: Run, scores: Scores) -> Run:
    """The run, with a record for each checkpoint's scores.

    The records count as endings: scores come in any order and go with their checkpoints, and neither makes another run.
    """
    history = run.history
    if not scores:
        return run
    names = {name for at_step in scores.values() for name in at_step}
    # A final score of the same metric is its curve's last point.
    if final := {name: value for name, value in run.scores.items() if name in names}:
        last = max(history.highest_step, *scores)
        scores = scores | {last: scores.get(last, {}) | final}
    parts = []
    start = 0
    reached = np.maximum.accumulate(history.steps)
    for step, values in sorted(scores.items()):
        # A run is recognised by its first record, so that stays first.
        stop = max(int(reached.searchsorted(step, "right")), min(len(history), 1))
        time = int(history.times_ms[stop - 1]) if stop else run.start_ms or 0
        record = History.from_records([Record(step, time, values)])
        parts += [history.between(start, stop), replace(record, ending_rows=np.arange(1))]
        start = stop
    return run.replace(
        history=History.join([*parts, history.between(start, len(history))]),
        scores={name: value for name, value in run.scores.items() if name not in final},
    )
