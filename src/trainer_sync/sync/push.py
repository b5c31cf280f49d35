"""Decides what to do for one run in one destination, and tries until it is done."""

from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime

from ..contract import Held
from ..errors import PermanentError, TemporaryError
from ..model import PROJECT_TAG, Outcome, counted, digest, listed
from .catalog import Catalog
from .diff import compare
from .families import held_parent
from .files import TEXTS, files_to_copy
from .matching import Candidate, Match
from .plan import Plan, forced_changes, plan
from .retry import persist
from .selection import as_flags
from .transfer import Transfer
from .write import Write, retire

_PLANNED = "(planned) "
FORK_NOTE = "forked from"


class Push:
    def __init__(self, transfer: Transfer, on_points: Callable[[int, int], None]) -> None:
        self._transfer, self._on_points = transfer, on_points
        self._destination, self._exporter, self._entry = transfer.destination, transfer.exporter, transfer.entry
        self._identity, self._options, self._run = transfer.subject.identity, transfer.options, transfer.run
        self._outcome: Outcome | None = None
        """Decided by the first try that writes: a run that took two tries to create was still created."""
        self._outcome_notes: list[str] = []
        self._to_send = self._most_held = 0

    def __call__(self) -> None:
        destination = self._destination
        destination.open(self._exporter, self._transfer.project)
        try:
            outcome = persist(
                self._try, self._exporter.location, once=destination.down, progress=lambda: self._most_held
            )
        except TemporaryError:
            destination.down = True
            raise
        destination.down, self._entry.outcome = False, outcome

    def _try(self) -> Outcome:
        destination, project, fingerprint = self._destination, self._transfer.project, self._identity.fingerprint
        # Most runs of a repeated push need no write, and so no lock.
        listing = destination.listed(project)
        if self._seems_held(listing) and (outcome := self._settle(listing, may_write=False)):
            return outcome
        with nullcontext() if self._options.dry_run else destination.turns.lock(fingerprint[:2]):
            try:
                outcome = self._settle(destination.current(self._exporter, project, fingerprint), may_write=True)
            except BaseException:
                if self._outcome:
                    # The call may have been applied, so nothing is sent again without a new lookup.
                    destination.suspect(fingerprint)
                    self._exporter.close()
                raise
        assert outcome is not None
        return outcome

    def _seems_held(self, catalog: Catalog) -> bool:
        manifests = (held.manifest for held in catalog.with_fingerprint(self._identity.fingerprint))
        return self._outcome is None and any(
            manifest and manifest.history == self._identity.history and not manifest.writing for manifest in manifests
        )

    def _settle(self, catalog: Catalog, *, may_write: bool) -> Outcome | None:
        """Bring the destination up to date, or return None if that takes a write that is not allowed."""
        transfer, limits = self._transfer, self._exporter.limits
        notes = self._entry.notes = list(self._run.notes)
        if original := transfer.original(catalog):
            notes += self._about_original(original)
            transfer.report_run(original.id)
            return "unchanged"
        match = transfer.match(catalog)
        found = match.found
        self._refuse_mixing(match)
        parent = held_parent(self._run, self._destination, self._exporter, notes)
        work = plan(self._run.but(parent=parent), self._identity, self._options.key_options, limits, found)
        notes += work.notes + forced_changes(self._run, limits) + self._remarks(found) + match.notes()
        write = Write(transfer, work, found.held if found else None, self._files(found), self._texts(found))
        if write.needed and not may_write:
            return None

        if found is None:
            outcome = self._introduce(work, match.diverged, catalog)
        else:
            outcome = "extended" if work.adds_data or write.files else "unchanged"
            if not found.held.id.startswith(_PLANNED):
                transfer.report_run(found.held.id)
            if work.changes_labels and not work.adds_data:
                notes.append("only its status, tags, description or parent are updated")
        if write.needed:
            self._carry_out(write, match, outcome)
        elif found:
            transfer.claim(found.held.id)
        self._entry.sent = self._to_send
        notes += self._outcome_notes
        return self._outcome or outcome

    def _about_original(self, original: Held) -> list[str]:
        notes, copied = ["the destination has the original of this run, which is never written to"], self._run.manifest
        if copied and (copied.history, copied.ending) != (self._identity.history, self._identity.ending):
            diff = compare(self._transfer.subject.run, self._transfer.read(original))
            if lacking := sum(int(points.sum()) for points in diff.absent.values()) + len(diff.scores):
                notes.append(
                    f"the original lacks {counted(lacking, 'point')} of this copy; push it to another --project"
                )
        return notes

    def _carry_out(self, write: Write, match: Match, outcome: Outcome) -> None:
        self._destination.check(self._exporter)
        if self._outcome is None:
            self._outcome, self._to_send = outcome, write.plan.points
        self._most_held = max(self._most_held, self._entry.points - write.plan.points)
        if self._options.dry_run:
            self._pretend(write.plan, match.found)
            return

        def on_points(appended: int) -> None:
            self._entry.sent = self._to_send - write.plan.points + appended
            self._on_points(self._entry.sent, self._to_send)

        with self._destination.turns.writing(self._identity.fingerprint):
            write.run(on_points)
            if match.diverged and not match.found:
                retire(self._transfer, match.diverged)

    def _pretend(self, work: Plan, found: Candidate | None) -> None:
        """Let the rest of a dry run see what this write would have left."""
        planned = self._destination.planned
        run_id = found.held.id if found else f"{_PLANNED}{len(planned)}"
        if not (found and found.diff.ahead):
            planned[run_id] = self._run if self._transfer.subject.has_siblings else None
            self._destination.record(self._transfer.project, Held(run_id, self._run.name, work.manifest))
        self._transfer.claim(run_id)

    def _refuse_mixing(self, match: Match) -> None:
        found, diverged, location = match.found, match.diverged, self._exporter.location
        if found and found.manifest.options != self._options.key_options:
            raise PermanentError(
                f"{location} has this run as {found.held.id}, pushed with {as_flags(found.manifest.options)}. "
                "Use those options to extend it, or add --new for a second run."
            )
        if not found and diverged and self._outcome and diverged.held.id == self._entry.run_id:
            raise PermanentError(
                f"{location} holds other points than were just sent, in {listed(diverged.diff.conflicts)}. "
                "`trainer-sync verify` lists them."
            )

    def _introduce(self, work: Plan, diverged: Candidate | None, catalog: Catalog) -> Outcome:
        if self._former_project:
            work.run.tags[PROJECT_TAG] = self._former_project
        if diverged is None:
            self._outcome_notes = []
            if self._run.name in catalog.live_names:
                self._outcome_notes.append("a run that was logged live has the same name, and is left as it is")
            if earlier := [held.name for held in catalog.with_origin(self._identity.origin)]:
                self._outcome_notes.append(f"other runs from the same folder are left as they are: {listed(earlier)}")
            return "created"
        step, old = min(diverged.diff.conflicts.values()), diverged.held
        which = old.name if old.id.startswith(_PLANNED) or old.id == old.name else f"{old.name} ({old.id})"
        self._outcome_notes = [f"{FORK_NOTE} {which}, whose history differs from step {step} on"]
        work.run.tags |= {"trainer-sync.forked_from": old.id, "trainer-sync.forked_at_step": str(step)}
        return "forked"

    @property
    def _former_project(self) -> str | None:
        project = self._transfer.subject.run.project
        return None if self._options.project or project == self._run.project else project

    def _remarks(self, found: Candidate | None) -> list[str]:
        run, subject, limits = self._run, self._transfer.subject, self._exporter.limits
        notes = [self._exporter.note] if self._exporter.note else []
        if not limits.backdates and run.start_ms is not None:
            began = datetime.fromtimestamp(run.start_ms / 1000, UTC)
            notes.append(f"the tracker dates a run by its upload; the true start, {began:%Y-%m-%d %H:%M} UTC, is kept")
        if self._former_project:
            notes.append(f"its project here is {run.project}, not {self._former_project}")
        if limits.max_tag_length and len(run.description or "") > limits.max_tag_length:
            notes.append(f"the description is cut to {limits.max_tag_length:,} characters")
        if found and (claim := self._destination.claims.get(found.held.id)) and claim.label != subject.item.label:
            notes.append(f"the same history as {claim.label}, so the two are one run")
        elif found and found.manifest.origin != self._identity.origin:
            notes.append(f"recognised by its content as the run {found.held.name}, which was pushed from elsewhere")
        return notes

    def _files(self, found: Candidate | None) -> dict[str, int]:
        subject, exporter, notes = self._transfer.subject, self._exporter, self._entry.notes
        if not self._options.files:
            return {}
        if not exporter.limits.files:
            notes.append("--files is ignored, since this destination holds no files")
            return {}
        if found and found.held.id in self._destination.planned:  # a dry run has counted them with the first copy
            return {}
        held = exporter.files(found.held.id) if found else {}
        files = files_to_copy(subject.source, subject.item, exporter.limits, held, notes)
        if files:
            notes.append(
                f"{counted(len(files), 'new or changed file')}, {sum(files.values()):,} bytes: {listed(files)}"
            )
        return files

    def _texts(self, found: Candidate | None) -> str | None:
        if not self._run.texts:
            return None
        if not self._exporter.limits.files:
            self._entry.notes.append("the list and text values are left behind: this destination holds no files")
            return None
        self._entry.notes.append(f"the list and text values are kept with the run, in {TEXTS}")
        texts = digest(self._run.texts)
        return None if found and (found.diff.ahead or found.manifest.texts == texts) else texts
