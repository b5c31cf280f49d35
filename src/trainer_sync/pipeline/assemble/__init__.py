"""Stage 4: makes runs ready to compare: dated, named, free of secrets, and with the chosen metrics.

`assemble`, below, takes each run through:

- `recovery`, which adds the points of logs and event files. `evidence` and `attempts` say which of those count.
- `scores`, which adds benchmark results.
- `masking`, `filters` (`--where`), `templates` (`--name`), and `keys` (`--include`) with `axis` (`--step-key`).

`identity` makes the hashes by which a run is recognised. The rest serve the join stage. They say which runs are one
job, and make the one run of them:

- `same_job`, `printed_twins` and `event_runs`: several records of one job. `other_records` reads them with their run,
  and is the only module here that does I/O.
- `descent`: a job that was resumed into a new folder.
- `resume_points`, `job_names`, `jobs` and `fragments`: `--join`.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...contract import Item
from ...model import GROUP_TAG, Attempt, Entry, Evaluation, KeyOptions, Manifest, Note, Run, digest
from ...model.values import json_safe
from ...options import Options
from ...privacy import mask, scrub
from ...toolkit.lacking import points_lacking
from ..discover import Task, matches
from ..notes import from_plugin, remark, warning
from .filters import is_chosen
from .identity import describe
from .keys import select
from .masking import as_json_data, masked
from .recovery import recover, with_its_ending
from .scores import by_run, with_scores
from .templates import filled, has_fields


@dataclass
class SourceRun:
    """A run of the source, ready to be matched with the destination's."""

    whole: Run
    """With every metric. Identity does not depend on the key options."""
    chosen: Run
    """With the metrics that the key options choose, under their new names."""
    keys: KeyOptions
    notes: list[Note]
    task: Task
    position: int = 0
    """Its position among the runs of its item."""
    is_wanted: bool = True
    """Whether it meets `--match`, `--where`, `--status` and `--since`."""
    is_latest: bool = False
    """It is the one of its item's runs that a job may still be adding to."""
    losses: list[Entry] = field(default_factory=list)
    """What reading has dropped or masked, whatever the key options."""

    @cached_property
    def manifest(self) -> Manifest:
        """What a destination that held just this run would say of it."""
        tasks = [earlier.task for earlier in self.task.earlier if not self.whole.id]
        tasks += [record for task in (*tasks, self.task) for record in task.point_records]
        former = tuple(digest(task.item.origin) for task in tasks if task.item.origin)
        manifest = describe(self.whole, self.keys)
        return manifest.replace(follows=self.store, former_origins=former, saved_step=self.chosen.saved_step)

    @cached_property
    def earlier_origins(self) -> list[str]:
        """The origins of the run's logs, hashed as in a manifest."""
        return [digest(origin) for origin in self.whole.earlier_origins]

    @property
    def is_log(self) -> bool:
        return self.task.source.startswith("log:")

    @property
    def store(self) -> str | None:
        """What tells an archive or a tracker's backup from its original, which has the same origin."""
        if self.whole.manifest:
            return self.whole.manifest.copy_id or ""  # before version 3 a copy had none
        return digest(self.task.address) if self.whole.id else None

    def under(self, keys: KeyOptions) -> Run:
        """The run as other key options would choose and name its metrics."""
        return self.chosen if keys == self.keys else select(self.whole, keys)[0]

    def abandoning(self, first_step: int, copied: Sequence[Run]) -> "SourceRun":
        """The run without its last attempt, which the destination knows to be dead. The step is under the key options.

        `copied` has the copy's curves and its abandoned points.
        """
        run = self.whole
        if self.keys.step_key:
            first_step = (run.saved_step or 0) + 1
        is_dead = run.history.steps >= first_step
        dead = run.history.take(is_dead)
        if (dead.steps[1:] < dead.steps[:-1]).any():  # it has several attempts, which the copy has got with --join
            dead = points_lacking(copied, dead, run.rounded).history
        run = run.replace(
            history=run.history.take(~is_dead),
            abandoned=(*run.abandoned, Attempt(dead, run.rounded)),
            status="incomplete",
        )
        return replace(self, whole=run, chosen=select(run, self.keys)[0])

    @cached_property
    def group(self) -> "SourceRun | None":
        """A parent that stands for the run's group, if no run of the source does."""
        run = self.whole
        if run.parent or not run.group:
            return None
        name = digest([GROUP_TAG, run.group])
        parent = Run(name=run.group, project=run.project, start_ms=run.start_ms, end_ms=run.end_ms, has_children=True)
        parent = parent.replace(tags={GROUP_TAG: "true"}, manifest=Manifest(fingerprint=name, origin=name))
        return SourceRun(parent, parent, KeyOptions(), [], Task("", Item(name=run.group, label=name)))


def assemble(task: Task, runs: list[Run], options: Options) -> list[SourceRun]:
    assembled: list[SourceRun] = []
    latest = max((at for at, run in enumerate(runs) if not run.is_abandoned), default=None)
    evaluations = by_run(runs, [evaluation for scored in task.scored for evaluation in scored.evaluations])
    for at, run in enumerate(runs):
        # The task's notes must reach the report, so each run has them until one is wanted.
        has_task_notes = not any(earlier.is_wanted for earlier in assembled)
        notes = from_plugin([*task.notes, *run.notes] if has_task_notes else run.notes)
        is_matched = not options.match or matches(run.name, options.match) or matches(task.item.name, options.match)
        run, notes = _completed(run, notes, task, evaluations.get(at, ()), options)
        secrets: list[Entry] = []
        if not options.no_mask:
            run, secrets = masked(run)
        is_wanted = is_matched and is_chosen(run, options)
        if is_wanted:  # another run may lack what the templates need
            run = _labelled(_as_watched(run, options), task.item, options)
        run = run.replace(name=json_safe(run.name) or "run", notes=[])
        losses = [note.entry for note in notes if note.entry] + secrets
        chosen, selection = select(run, options.key_options) if is_matched else (run, [])
        notes += remark("masked", names=[entry.name for entry in secrets]) + selection
        assembled.append(SourceRun(run, chosen, options.key_options, notes, task, at, is_wanted, at == latest, losses))
    return assembled


def _completed(
    run: Run, notes: list[Note], task: Task, evaluations: Sequence[Evaluation], options: Options
) -> tuple[Run, list[Note]]:
    """The run with its recovered points, benchmark scores and dates, and the notes with what that has shown."""
    run, recovery_notes = recover(run, options.recover)
    run, notes = with_its_ending(run, notes)
    run, score_notes = with_scores(run, evaluations)
    notes = notes + recovery_notes + score_notes
    if options.start_time and not run.times_estimated:
        notes += remark("start_time_unused")
    notes += remark("texts", len(run.texts), names=list(dict.fromkeys(text.name for text in run.texts)))
    if task.kinds <= {"files"}:  # otherwise the run's inventory says it exactly
        notes += warning("not_carried", sum(run.uncarried.values()), counts=run.uncarried)
    if "artifacts" in task.kinds:  # the project's tags are then an asset
        run = run.replace(project_tags={})
    if not run.manifest:  # a copy has the id of its original
        run = run.with_source_id()
    return as_json_data(_dated(run, options)), notes


def _as_watched(run: Run, options: Options) -> Run:
    """A watch takes a folder that has not ended for a job that is still running."""
    if options.watch and run.status == "incomplete" and not run.id:
        return run.replace(status="running")
    return run


def _dated(run: Run, options: Options) -> Run:
    history = run.history
    start = run.start_ms
    if start is None:
        start = int(history.times_ms.min()) if len(history) else int(time.time() * 1000)
    if not (options.start_time and run.times_estimated):
        return run.replace(start_ms=start)
    shift = round(options.start_time.timestamp() * 1000) - start
    history = replace(history, times_ms=history.times_ms + shift)
    return run.replace(history=history, start_ms=start + shift, end_ms=run.end_ms and run.end_ms + shift)


def _labelled(run: Run, item: Item, options: Options) -> Run:
    """The tags go first, since the name may use them."""
    tags = {
        name: filled("--tag", value, run, item) if has_fields(value) else value for name, value in options.tags.items()
    }
    run = run.replace(tags=run.tags | (json_safe(tags) if options.no_mask else mask(json_safe(tags))))
    if options.name is None:
        return run
    name = filled("--name", options.name, run, item)
    return run.replace(name=name if options.no_mask else scrub(name))
