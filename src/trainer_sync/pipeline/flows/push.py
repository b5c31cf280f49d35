"""`push`: takes an assembled run through match, plan and apply. The other flows replace parts of this one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...contract import Held, Wanted
from ...errors import OutdatedError, PermanentError, TemporaryError
from ...model import Run, listed
from ..apply import apply
from ..assemble import SourceRun
from ..assemble.keys import refuse_trainer_keys
from ..match import Match, Matcher, Owner
from ..match.catalog import Catalog
from ..match.files import Missing, lacking_assets, lacking_texts
from ..notes import as_notes, remark
from ..plan import Plan, Target, plan, plan_closing
from ..plan.points import after_write, count_points
from ..read import restore
from ..report import Result
from ..report.verdicts import unread
from ..retry import retry
from .destination import Destination
from .load import Context

T = TypeVar("T")


class Flow:
    """One run on its way to one destination. The result is filled in as it goes, in case of an interruption."""

    def __init__(self, run: SourceRun, destination: Destination, context: Context, result: Result) -> None:
        self.run, self.destination, self.context, self.result = run, destination, context, result
        self.exporter, self.options = destination.exporter, context.options
        self.project = self.exporter.project(self.options.project or None, run.whole.project)
        result.project = self.project if self.exporter.limits.projects else None
        self.ignored: set[str] = set()
        """Held runs that are no match, since they are on their way out."""
        self.held: Held | None = None
        """Our copy of the run, once it is found or made."""
        self._writes: list[Plan] = []

    @property
    def catalog(self) -> Catalog:
        return self.destination.catalog(self.project)

    def deliver(self) -> None:
        run, whole, result = self.run, self.run.whole, self.result
        has_values = len(whole.history) or whole.params or whole.scores or whole.texts or whole.has_children
        has_labels = self.options.all and (whole.description or whole.tags)
        if not (has_values or has_labels or (self.options.kinds and self._has_assets())):
            is_lost = self.context.verifying and self.options.all and unread(run.notes)
            result.outcome, result.notes = "missing" if is_lost else "skipped", run.notes + remark("empty")
            return
        refuse_trainer_keys(whole, run.keys)
        result.points = count_points(run.chosen, self.exporter.limits)
        self._visit(self.catalog)

    def _visit(self, catalog: Catalog) -> None:
        """The command's work in the destination, for a run that is not empty."""
        run, result = self.run, self.result
        if self.exporter.limits.parents and run.group and catalog.needs_group(run, run.group):
            parent = Result(run.group.whole.name, "", result.destination)
            Flow(run.group, self.destination, self.context, parent).deliver()
            result.notes += remark("group_made", parent.outcome == "created", name=parent.name)
        self._push()
        result.notes += as_notes(filter(None, [self.exporter.note]))

    def _retry(self, call: Callable[[], T]) -> T:
        return retry(call, self.result.destination, self.options.timeout)

    def _has_assets(self) -> bool:
        found = self._lacking(Match("new"))
        return bool(found.files or found.assets or any(note.level == "warning" for note in found.notes))

    def _match(self, *, by_content: bool = False) -> Match:
        context, owners, new = self.context, self.destination.owners, self.options.new
        trust = not (by_content or context.verifying)
        matcher = Matcher(self.catalog, owners, self._stored, context.reload, context.folders, new, trust, self.ignored)
        return matcher.match(self.run)

    def _stored(self, held: Held) -> Run:
        """A held run. In a dry run it has what the plans so far would have added."""
        found = Run(name=held.name)
        if self.catalog.run_id(held):
            found = restore(self.exporter.read(held.id), keep_score_points=True)
        for task, position in self.catalog.planned.get(held.id, ()):
            for source in (self.context.reload(task) or [])[position : position + 1]:
                found = after_write(found, source.chosen, self.exporter.limits)
        return found

    def _lacking(self, match: Match) -> Missing:
        run, exporter, verifying = self.run, self.exporter, self.context.verifying
        if match.kind == "original":
            return Missing()
        held = match.held if verifying else match.copy
        run_id = None if held is None or held.id in self.catalog.planned else held.id
        texts = lacking_texts(run.chosen, match, exporter, run_id, by_content=verifying)
        # A dry run has counted the files with the run's first copy.
        if not (self.options.kinds and run.task.source) or (held and not run_id):
            return texts
        source, item = self.context.sources[run.task.source], replace(run.task.item, run=run.whole)
        found = lacking_assets(source, item, match, exporter, run_id, self.options, by_content=verifying)
        return replace(found, texts=texts.texts, notes=texts.notes + found.notes)

    def _plan(self) -> Plan:
        run, exporter, match = self.run, self.exporter, self._match()
        if match.kind == "diverged" and match.held and match.held.id == self.result.run_id:
            raise PermanentError(
                f"{exporter.location} holds other points than were just sent, in {listed(match.diff.conflicts)}. "
                "`trainer-sync verify` lists them."
            )
        former = None if self.options.project or run.whole.project == self.project else run.whole.project
        parent = self.catalog.parent_of(run, is_new=not match.copy) if exporter.limits.parents else run.whole.parent
        target = Target(exporter.location, exporter.limits, self.project, former, parent)
        return plan(run, match, self._lacking(match), target)

    def _push(self) -> None:
        """A retry is a new push, so a lost reply and a kill are one case. The first plan that writes is reported."""
        result, down = self.result, self.destination.down

        def progress() -> int:
            return max((result.points - work.points for work in self._writes), default=0)

        try:
            work, held = retry(self._try, result.destination, self.options.timeout, down.is_set(), progress)
        except TemporaryError:
            down.set()
            raise
        down.clear()
        work = self._writes[0] if self._writes else work
        result.outcome, result.sent, result.assets = work.outcome, work.points, work.sizes
        result.notes += work.notes
        self._record_match(held, owned=True)

    def _try(self) -> tuple[Plan, Held]:
        """Match, plan and apply, once."""
        # Most runs of a repeated push need no write, and so no lock.
        if not self._writes and self.catalog.seems_to_hold(self.run) and (done := (work := self._plan()).done):
            return work, done
        with self.destination.locked_and_refreshed(self._wanted(), dry_run=self.options.dry_run) as check:
            work = self._plan()
            if work.done:
                return work, work.done
            if self.options.dry_run:
                return work, self.catalog.add_planned(work.held, work.run.name, work.final_manifest, self.run)
            self._writes.append(work)
            try:
                return work, self._apply(work, check, partial(self._sending, work))
            except OutdatedError:
                self._writes.pop()
                raise

    def _wanted(self) -> Wanted:
        manifest = self.run.manifest
        candidates = [held for held in self.catalog.candidates(self.run) if self.catalog.run_id(held)]
        return Wanted(project=self.project, fingerprint=manifest.fingerprint, key=manifest.key, candidates=candidates)

    def _apply(self, work: Plan, check: Callable[[], None], sending: Callable[[str, int, int], None]) -> Held:
        task, creating = self.run.task, ExitStack()

        def download(path: str, folder: Path) -> Path:
            return self.context.sources[task.source].download(task.item, path, folder)

        def progress(run_id: str, sent: int, copied: int) -> None:
            creating.close()
            sending(run_id, sent, copied)
            check()

        with self.destination.writing(work.manifest.fingerprint), creating:
            # A first run may make the project and the store, which not every store lets two writers do at once.
            if self.catalog.empty:
                creating.enter_context(self.destination.locks.lock("project"))
            check()
            done = apply(work, self.exporter, download, progress)
        self.context.has_written = True
        self.catalog.add(done.held)
        self.result.notes += done.notes
        if done.error:
            raise done.error
        return done.held

    def _sending(self, work: Plan, run_id: str, sent: int, copied: int) -> None:
        total = self._writes[0].points
        self.result.run_id, self.result.sent = run_id, total - work.points + sent
        if self.context.stopping.is_set():
            raise KeyboardInterrupt
        if copied:
            self.context.observer.copying(self.result, copied, work.bytes)
        else:
            self.context.observer.sending(self.result, self.result.sent, total)

    def _record_match(self, held: Held, *, owned: bool) -> None:
        """Report the held run as this one's. If it is `owned`, no other run of this push may take it."""
        result = self.result
        if owned:
            self.held = held
            self.destination.owners.setdefault(held.id, Owner.of(self.run))
        result.run_id = self.catalog.run_id(held)
        result.url = result.run_id and self.exporter.url(self.project, result.run_id)
        if held.manifest and held.manifest.origin == self.run.manifest.origin and held.name != result.name:
            names_runs = self.options.name or not (self.context.verifying or self.context.removing)
            result.notes += remark("name_kept", bool(names_runs), wanted=result.name)
            result.name = held.name

    def close_abandoned(self) -> None:
        """A follower that was killed leaves its run `running`, although the folder has moved on to another history."""
        run, result, owners = self.run, self.result, self.destination.owners
        # Two live jobs that share a folder must not end each other's run at every push.
        followed = run.whole.status == "running" and result.outcome not in ("created", "forked")
        if self.context.verifying or run.whole.manifest or result.outcome == "skipped" or followed:
            return

        def close(work: Plan, held: Held) -> None:
            fingerprint, key = work.manifest.fingerprint, work.manifest.key
            wanted = Wanted(project=self.project, fingerprint=fingerprint, key=key, candidates=[held])
            with self.destination.locked_and_refreshed(wanted, dry_run=self.options.dry_run) as check:
                if held in self.catalog.running(run) and not self.options.dry_run:  # unless its follower is alive
                    self._apply(work, check, lambda *_: None)

        for held in self.catalog.running(run):
            if held.manifest and held.id not in owners:
                work = plan_closing(held, held.manifest, self.project)
                self._retry(partial(close, work, held))
                result.notes += remark("closed", name=held.name)
