"""Puts benchmark results on their run.

The points count as endings: they come in any order, are corrected and go with their files, and none of that makes
another run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...model import Evaluation, History, Note, Record, Run, counted, listed
from ...model.evaluation import BETTER_TAG, REMEMBERED, STANDARD_ERROR
from ...model.run import TIMES_TAG

_CLOCKS_DIFFER_MS = 300_000


def by_run(runs: Sequence[Run], evaluations: Sequence[Evaluation]) -> dict[int, list[Evaluation]]:
    """The evaluations by the position of their run in its folder. One whose checkpoint is gone is of the latest."""
    latest = max((at for at, run in enumerate(runs) if not run.is_abandoned), default=0)
    owners = {step: at for at, run in enumerate(runs) for step in run.checkpoints}
    grouped: dict[int, list[Evaluation]] = {}
    for evaluation in evaluations:
        step = evaluation.model.step
        grouped.setdefault(latest if step is None else owners.get(step, latest), []).append(evaluation)
    return grouped


def _why_left_out(run: Run, evaluation: Evaluation) -> str | None:
    step = evaluation.model.step
    history = run.history
    if step is None and not (run.status == "finished" or run.lacks_end):
        return "they are of no checkpoint, and the job has not ended"
    if step is not None and step > max([history.highest_step, *run.checkpoints]):
        return f"the run has only come to step {history.highest_step:,}"
    logged = history.times_ms[history.steps <= (history.highest_step if step is None else step)]
    is_dated = run.tags.get(TIMES_TAG) == "logged" and len(logged) and evaluation.date_ms
    if evaluation.is_outdated or (is_dated and (evaluation.date_ms or 0) < logged.max() - _CLOCKS_DIFFER_MS):
        return "they are older than the model, so they are of an earlier job in its folder"
    return None


def _prefix(run: Run, evaluation: Evaluation) -> str:
    """For final scores that may be of another model than the last, and so must not end the checkpoints' curve."""
    model = evaluation.model
    if model.step is not None or not len(run.history):
        return ""
    if model.export and "final" not in model.export:
        return f"{model.export}/"
    # Without the arguments, a state that names a best checkpoint may have loaded it.
    may_be_best = run.params.get("load_best_model_at_end", "trainer.best_checkpoint" in run.tags)
    return "final/" if str(may_be_best) == "True" else ""


@dataclass
class _Scores:
    """The latest value of each score at each step. None stands for the final model."""

    run: Run
    values: dict[int | None, dict[str, float]] = field(default_factory=dict)
    better: dict[str, str] = field(default_factory=dict)
    replaced: dict[tuple[Evaluation, Evaluation], None] = field(default_factory=dict)
    _tools: dict[str, str] = field(default_factory=dict)
    _given_by: dict[tuple[int | None, str], Evaluation] = field(default_factory=dict)

    def add(self, evaluation: Evaluation) -> None:
        step = evaluation.model.step
        prefix = _prefix(self.run, evaluation)
        values = self.values.setdefault(step, {})
        for own, value in evaluation.scores.items():
            name = prefix + self._for_its_tool(own, evaluation.tool)
            if name in self.run.history.series or name in self.run.scores:  # what the job has logged stays as it is
                steps, logged = self.run.history.curve(name)
                if (logged[steps == step] == value).any():
                    continue
                name = f"checkpoint/{name}"
            if repr(values.get(name, value)) != repr(value):
                self.replaced[self._given_by[step, name], evaluation] = None
            values[name] = value
            self._given_by[step, name] = evaluation
            if own in evaluation.better:
                self.better[name] = evaluation.better[own]

    def _for_its_tool(self, name: str, tool: str | None) -> str:
        score = name.removesuffix(STANDARD_ERROR)
        if tool is None or self._tools.setdefault(score, tool) == tool:
            return name
        return f"{score}_{tool}{name[len(score) :]}"

    def curves_and_final(self) -> tuple[dict[int, dict[str, float]], dict[str, float]]:
        """The scores by step, and the final scores. A final score of a metric with a curve is that curve's end."""
        by_step = {step: values for step, values in self.values.items() if step is not None and values}
        curves = {name for values in by_step.values() for name in values}
        final = self.values.get(None, {})
        if last_points := {name: value for name, value in final.items() if name in curves}:
            last = max(self.run.history.highest_step, *by_step)
            by_step[last] = by_step.get(last, {}) | last_points
        return by_step, {name: value for name, value in final.items() if name not in curves}

    def tags(self) -> dict[str, str]:
        """Which way each metric is better: one tag for all tasks that share it. A task that disagrees has its own."""
        tags: dict[str, str] = {}
        for name, better in self.better.items():
            if tags.setdefault(BETTER_TAG + name.rpartition("/")[2], better) != better:
                tags[BETTER_TAG + name] = better
        return tags


def _alone(run: Run, evaluations: Sequence[Evaluation]) -> Run:
    """A run that has nothing but results is dated by them."""
    first, last = (int(evaluation.order[0] * 1000) for evaluation in (evaluations[0], evaluations[-1]))
    steps = [evaluation.model.step for evaluation in evaluations if evaluation.model.step is not None]
    params = {"model": path} if (path := evaluations[0].model.path) else {}
    return run.replace(start_ms=first, end_ms=last, saved_step=max(steps, default=None), params=params)


def _refusal_notes(refused: dict[str, list[Evaluation]]) -> list[Note]:
    notes = []
    for why, evaluations in refused.items():
        files = listed(dict.fromkeys(evaluation.label for evaluation in evaluations), 3)
        text = f"scores in {files} are left out, since {why}. To keep them as a run of their own, push them alone"
        count = sum(len(evaluation.scores) for evaluation in evaluations)
        notes += Note.loss("scores_left_out", text, count, of="scores")
    return notes


def with_scores(run: Run, evaluations: Sequence[Evaluation]) -> tuple[Run, list[Note]]:
    if not evaluations:
        return run, []
    evaluations = sorted(evaluations, key=lambda evaluation: evaluation.order)
    is_alone = run.id is not None
    if is_alone:
        run = _alone(run, evaluations)
    scores = _Scores(run)
    refused: dict[str, list[Evaluation]] = {}
    used: dict[str, None] = {}
    for evaluation in evaluations:
        if not is_alone and (why := _why_left_out(run, evaluation)):
            refused.setdefault(why, []).append(evaluation)
        else:
            scores.add(evaluation)
            used[evaluation.label] = None

    by_step, final = scores.curves_and_final()
    points = History.from_records(Record(step, run.start_ms or 0, by_step[step]) for step in sorted(by_step))
    history = run.history.with_endings(points) if len(points) else run.history

    where = f"at {counted(len(by_step), 'step')}" if by_step else "without a step"
    notes = Note.remark("benchmarks", f"benchmark scores {where} come from {listed(used, 3)}", len(used))
    older = dict.fromkeys(old.label for old, _ in scores.replaced)
    notes += Note.remark("evaluated_again", f"a later evaluation has replaced scores of {listed(older, 3)}", len(older))
    notes += _refusal_notes(refused)
    # A table that has lost a row has been edited.
    pairs = tuple((old.key, new.key) for old, new in scores.replaced if old.tool and new.tool)
    run = run.replace(history=history, scores=run.scores | final, tags=run.tags | scores.tags())
    return run.replace(replaced_results=pairs[-REMEMBERED:]), notes
