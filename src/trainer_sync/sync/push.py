"""Pushes one run to one destination."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime

from ..contract import Exporter, Held
from ..errors import PermanentError, TemporaryError, explain
from ..model import Outcome, Run, RunReport, counted, digest, listed
from .destination import Destination, Subject
from .families import parent_for
from .files import TEXTS, copy_files, files_to_copy, upload_texts
from .matching import Candidate, Claim, Match, Matcher
from .options import Options
from .plan import Plan, count_points, forced_changes, plan
from .retry import persist
from .selection import as_flags, select

_PLANNED = "(planned) "


class Push:
    """Fills in `entry` as it goes, so that an interrupted push can say how far it got."""

    def __init__(
        self,
        subject: Subject,
        destination: Destination,
        exporter: Exporter,
        options: Options,
        entry: RunReport,
        on_points: Callable[[int, int], None],
    ) -> None:
        self._subject, self._destination, self._exporter = subject, destination, exporter
        self._options, self._entry, self._on_points = options, entry, on_points
        self._project = exporter.project(options.project, subject.run.project)
        self._run = select(subject.run, options.key_options).but(project=self._project)
        self._outcome: Outcome | None = None
        """Decided by the first try that writes: a run that took two tries to create was still created."""
        self._outcome_notes: list[str] = []
        self._to_send = 0
        self._held = 0

    def __call__(self) -> None:
        destination, exporter, entry = self._destination, self._exporter, self._entry
        entry.points = count_points(self._run, exporter.limits)
        entry.notes = list(self._run.notes)
        destination.open(exporter, self._project)
        try:
            entry.outcome = persist(self._try, exporter.location, once=destination.down, progress=lambda: self._held)
        except TemporaryError:
            destination.down = True
            raise
        destination.down = False

    def _try(self) -> Outcome:
        # Most runs of a repeated push need no write, and so no lock.
        return self._settle(locked=False) or self._under_lock()

    def _turn(self, name: str) -> AbstractContextManager[None]:
        return nullcontext() if self._options.dry_run else self._destination.turns.lock(name)

    def _under_lock(self) -> Outcome:
        fingerprint = self._subject.identity.fingerprint
        with self._turn(fingerprint[:2]):
            try:
                outcome = self._settle(locked=True)
            except BaseException:
                # The call may have been applied, so nothing is sent again without a new lookup.
                self._destination.suspect(fingerprint)
                self._exporter.close()
                raise
        assert outcome is not None
        return outcome

    def _settle(self, *, locked: bool) -> Outcome | None:
        """Bring the destination up to date. Without the lock, give up as soon as there may be something to write."""
        subject, destination, exporter, entry = self._subject, self._destination, self._exporter, self._entry
        identity, options = subject.identity, self._options
        project = self._project
        catalog = (
            destination.current(exporter, project, identity.fingerprint) if locked else destination.listed(project)
        )
        notes = entry.notes = list(self._run.notes)
        if original := catalog.original(identity.fingerprint):
            notes.append("the destination has the original of this run, which is never written to")
            self._name_run(original.id)
            return "unchanged"
        if not locked and not any(
            held.manifest and held.manifest.history == identity.history and not held.manifest.writing
            for held in catalog.with_fingerprint(identity.fingerprint)
        ):
            return None

        match = Matcher(
            subject.run,
            identity,
            options.key_options,
            self._read,
            destination.claims,
            subject.waiting_origins,
            options.new,
        ).match(catalog)
        found = match.found
        self._refuse_mixing(match)
        work = plan(self._run, identity, options.key_options, exporter.limits, found)
        notes += work.notes + forced_changes(self._run, exporter.limits) + self._remarks(match)
        files = self._files(found)
        texts = self._texts(found)
        writes = work.adds_data or work.changes_labels or bool(files or texts)
        if writes and not locked:
            return None

        if found is None:
            outcome = self._introduce(work, match.diverged, catalog.live_names)
        else:
            outcome = "extended" if work.adds_data or files else "unchanged"
            self._name_run(found.held.id)
            if work.changes_labels and not work.adds_data:
                notes.append("only its status or tags are updated")
        self._held = max(self._held, entry.points - work.points)
        if writes:
            destination.check(exporter)
            if self._outcome is None:
                self._outcome, self._to_send = outcome, work.points
            if options.dry_run:
                self._pretend(work, found)
            else:
                with destination.turns.writing(identity.fingerprint):
                    self._write(work, found, files, texts)
                    self._retire(match.diverged if found is None else None)
        elif found:
            self._claim(found.held.id)
        entry.sent = self._to_send
        notes += self._outcome_notes
        return self._outcome or outcome

    def _name_run(self, run_id: str) -> None:
        if not run_id.startswith(_PLANNED):
            self._entry.run_id, self._entry.url = run_id, self._exporter.url(self._project, run_id)

    def _claim(self, run_id: str) -> None:
        identity = self._subject.identity
        self._destination.claims.setdefault(run_id, Claim(self._subject.item.label, identity.history, identity.ending))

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

    def _remarks(self, match: Match) -> list[str]:
        notes = [self._exporter.note] if self._exporter.note else []
        if not self._exporter.limits.backdates and self._run.start_ms is not None:
            began = datetime.fromtimestamp(self._run.start_ms / 1000, UTC)
            notes.append(f"the tracker dates a run by its upload; the true start, {began:%Y-%m-%d %H:%M} UTC, is kept")
        if (inherited := self._subject.run.project) and inherited != self._project and not self._options.project:
            notes.append(f"its project here is {self._project}, not {inherited}")
        if len(self._run.description or "") > (most := self._exporter.limits.max_tag_length or 2**62):
            notes.append(f"the description is cut to {most:,} characters")
        if found := match.found:
            claim = self._destination.claims.get(found.held.id)
            if claim and claim.label != self._subject.item.label:
                notes.append(f"the same history as {claim.label}, so the two are one run")
            if found.diff.ahead:
                notes.append("the destination goes on further than this source")
            if found.diff.superseded:
                notes.append(f"{counted(found.diff.superseded, 'point')} of an ending left out: training has gone on")
            if match.twins:
                notes.append(f"the destination has this run twice or more; you may delete {listed(match.twins)}")
        return notes

    def _files(self, found: Candidate | None) -> dict[str, int]:
        subject, exporter, notes = self._subject, self._exporter, self._entry.notes
        if not self._options.files:
            return {}
        if not exporter.limits.files:
            notes.append("--files is ignored, since this destination holds no files")
            return {}
        held = exporter.files(found.held.id) if found and not found.held.id.startswith(_PLANNED) else {}
        files = files_to_copy(subject.source, subject.item, held, notes)
        if files:
            notes.append(f"{counted(len(files), 'file')} of {sum(files.values()):,} bytes to copy: {listed(files)}")
        return files

    def _texts(self, found: Candidate | None) -> str | None:
        """The digest of the lists and text, if the destination lacks some of them."""
        if not self._run.texts:
            return None
        if not self._exporter.limits.files:
            self._entry.notes.append("the list and text values are left behind: this destination holds no files")
            return None
        self._entry.notes.append(f"the list and text values are kept with the run, in {TEXTS}")
        texts = digest(self._run.texts)
        return None if found and (found.diff.ahead or found.manifest.texts == texts) else texts

    def _introduce(self, work: Plan, diverged: Candidate | None, live_names: set[str]) -> Outcome:
        if diverged is None:
            named_alike = self._run.name in live_names
            self._outcome_notes = ["a run that was logged live has the same name, and is left as it is"] * named_alike
            return "created"
        step, old = min(diverged.diff.conflicts.values()), diverged.held
        which = old.name if old.id.startswith(_PLANNED) else f"{old.name} ({old.id})"
        self._outcome_notes = [f"forked from {which}, whose history differs from step {step} on"]
        work.run.tags |= {"trainer-sync.forked_from": old.id, "trainer-sync.forked_at_step": str(step)}
        return "forked"

    def _pretend(self, work: Plan, found: Candidate | None) -> None:
        """Let the rest of a dry run see what this write would have left."""
        planned = self._destination.planned
        run_id = found.held.id if found else f"{_PLANNED}{len(planned)}"
        if not (found and found.diff.ahead):
            planned[run_id] = self._run if self._subject.has_siblings else None
            self._destination.record(self._project, Held(run_id, self._run.name, work.manifest))
        self._claim(run_id)

    def _read(self, held: Held) -> Run:
        if held.id not in self._destination.planned:
            return self._destination.read(self._exporter, held)
        # A lone run is not kept in memory: the only other source that can match it has the same history.
        return self._destination.planned[held.id] or self._run

    def _write(self, work: Plan, found: Candidate | None, files: dict[str, int], texts: str | None) -> None:
        subject, exporter, manifest = self._subject, self._exporter, work.manifest
        under_way = manifest.model_copy(update={"writing": True})
        if found is None:
            run_id = exporter.create(
                work.run.but(parent=parent_for(self._run, self._destination, exporter, self._outcome_notes)), under_way
            )
            self._name_run(run_id)
        else:
            run_id = found.held.id
            exporter.update(run_id, work.run, under_way)
        self._entry.sent = self._to_send - work.points
        for part in work.new.chunks(exporter.limits.batch_points):
            self._on_points(self._entry.sent, self._to_send)
            exporter.append(run_id, part)
            self._entry.sent += part.points
        exporter.confirm(run_id, work.new)
        if files:
            copy_files(subject.source, subject.item, exporter, run_id, files)
        if texts:
            try:
                upload_texts(exporter, run_id, self._run.texts, self._entry.notes)
                manifest = manifest.model_copy(update={"texts": texts})
            except Exception as error:
                # A tracker's file store often needs other credentials, and the curves should not wait for those.
                if isinstance(failure := explain(error, exporter.location), TemporaryError):
                    raise
                self._entry.notes.append(f"{TEXTS} could not be stored, and the next push tries again: {failure}")
        exporter.update(run_id, work.run.but(params={}), manifest)
        self._destination.record(self._project, Held(run_id, found.held.name if found else self._run.name, manifest))
        self._claim(run_id)

    def _retire(self, old: Candidate | None) -> None:
        """Training has left the old history, so a crashed follower's `running` no longer holds."""
        if old and old.stored and old.manifest.status == "running" and old.held.id not in self._destination.claims:
            manifest = old.manifest.model_copy(update={"status": "incomplete"})
            tags = {"trainer-sync.status": "incomplete"}
            ended = Run(name=old.held.name, status="incomplete", end_ms=manifest.last_time_ms, tags=tags)
            self._exporter.update(old.held.id, ended, manifest.model_copy(update={"writing": True}))
            self._exporter.confirm(old.held.id, ended.history)
            self._exporter.update(old.held.id, ended, manifest)
            self._destination.record(self._project, Held(old.held.id, old.held.name, manifest))
