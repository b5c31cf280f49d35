"""Carries out a plan, in the order that makes a kill at any moment harmless."""

from collections.abc import Callable
from dataclasses import dataclass

from ..contract import Held
from ..errors import PermanentError, TemporaryError, explain
from ..model import Manifest, Run, counted, listed
from .families import group_parent, parentless_group
from .files import TEXTS, copy_files, upload_texts
from .matching import Candidate
from .plan import STATUS_TAG, Plan
from .transfer import Transfer


@dataclass
class Write:
    transfer: Transfer
    plan: Plan
    held: Held | None
    """None for a new run."""
    files: dict[str, int]
    texts: str | None
    """The digest of the lists and text, if they are to be sent."""

    @property
    def needed(self) -> bool:
        return self.plan.adds_data or self.plan.changes_labels or bool(self.files or self.texts)

    def run(self, on_points: Callable[[int], None]) -> None:
        """`on_points` hears how many points have been appended so far."""
        transfer, plan, exporter = self.transfer, self.plan, self.transfer.exporter
        under_way = plan.manifest.model_copy(update={"writing": True})
        if self.held is None:
            run = plan.run
            if exporter.limits.parents and (group := parentless_group(transfer.run)):
                run = run.but(parent=group_parent(group, run, transfer.destination, exporter, transfer.entry.notes))
            run_id = transfer.destination.create(exporter, run, under_way)
            transfer.report_run(run_id)
        else:
            run_id = self.held.id
            exporter.update(run_id, plan.run, under_way)
        on_points(sent := 0)
        for part in plan.new.chunks(exporter.limits.batch_points):
            exporter.append(run_id, part)
            on_points(sent := sent + part.points)
        exporter.confirm(run_id, plan.new)
        source, item = transfer.subject.source, transfer.subject.item
        refused = copy_files(source, item, exporter, run_id, self.files) if self.files else {}
        manifest = self._with_texts(run_id) if self.texts else plan.manifest
        exporter.update(run_id, plan.run.but(params={}), manifest)
        transfer.destination.record(transfer.project, Held(run_id, (self.held or transfer.run).name, manifest))
        transfer.claim(run_id)
        if refused:
            raise PermanentError(
                f"All arrived but {counted(len(refused), 'file')}: {listed(refused)}. {next(iter(refused.values()))} "
                "If the name is the cause, rename the file in the source."
            )

    def _with_texts(self, run_id: str) -> Manifest:
        transfer = self.transfer
        try:
            upload_texts(transfer.exporter, run_id, transfer.run.texts, transfer.entry.notes)
        except Exception as error:
            # A tracker's file store often needs other credentials, and the curves should not wait for those.
            if isinstance(failure := explain(error, transfer.exporter.location), TemporaryError):
                raise
            transfer.entry.notes.append(f"{TEXTS} could not be stored, and the next push tries again: {failure}")
            return self.plan.manifest
        return self.plan.manifest.model_copy(update={"texts": self.texts})


def retire(transfer: Transfer, old: Candidate) -> None:
    """Training has left the old history, so a crashed follower's `running` no longer holds."""
    held, exporter = old.held, transfer.exporter
    if old.manifest.status != "running" or held.id in transfer.destination.claims:
        return
    manifest = old.manifest.model_copy(update={"status": "incomplete"})
    ended = Run(name=held.name, status="incomplete", end_ms=manifest.last_time_ms, tags={STATUS_TAG: "incomplete"})
    if manifest.writing or held.doubtful:  # its digests were never confirmed
        manifest = manifest.model_copy(update={"writing": False, "history": None})
    exporter.update(held.id, ended, manifest.model_copy(update={"writing": True}))
    exporter.confirm(held.id, ended.history)
    exporter.update(held.id, ended, manifest)
    transfer.destination.record(transfer.project, Held(held.id, held.name, manifest))
