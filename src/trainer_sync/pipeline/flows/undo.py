"""`remove` and `--replace`: the flows that take our own copies away, and only what a push can make again."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial

from ...contract import Held, Removes
from ...errors import PermanentError
from ...model import Note, listed
from ..match import Match, Owner
from ..match.surplus import surplus_files_and_assets
from ..notes import remark, warning
from ..plan import Plan
from ..plan.removal import surplus
from .push import Flow


class Removal(Flow):
    def deliver(self) -> None:
        # Remarks on how the run was read would bury the list of what goes.
        self.result.outcome, self.result.notes = "missing", [it for it in self.result.notes if it.level == "warning"]
        self._retry(self._remove_copies)

    def _remove_copies(self) -> None:
        """Other key options, or two machines, may have made several."""
        result = self.result
        self.ignored = set()
        while (match := self._our_copy()) and (held := match.held):
            self.ignored.add(held.id)
            if result.outcome != "kept":
                self._record_match(held, owned=False)
            if (reasons := self._surplus(match)) and not self.options.force:
                result.outcome = "kept"
                result.notes += reasons
                continue
            self._remove(held)
            result.outcome = "kept" if result.outcome == "kept" else "removed"
            result.url = None
            result.notes += self._removed(held, reasons)

    def _removed(self, held: Held, reasons: list[Note]) -> list[Note]:
        lost = [it for note in reasons for it in warning("surplus_lost", **note.facts)]
        where = "" if self.project is None else f" of the project {self.project}"
        return (
            remark("would_remove" if self.options.dry_run else "removed", name=held.name, id=held.id, where=where)
            + lost
        )

    def _our_copy(self) -> Match | None:
        if not isinstance(self.exporter, Removes):
            raise PermanentError(f"{self.exporter.location} cannot remove runs. Delete them there.")
        self.destination.look_up(self._wanted())
        match = self._match(by_content=True)
        manifest = match.held and match.held.manifest
        # A run that this one would fork from is another job, unless it is our copy and somebody has changed it.
        edited = match.diff.conflicts and manifest and manifest.history == self.run.manifest.history
        return match if match.copy or edited else None

    def _surplus(self, match: Match) -> list[Note]:
        assert match.held
        source, item = self.context.sources[self.run.task.source], replace(self.run.task.item, run=self.run.whole)
        files, assets = surplus_files_and_assets(source, item, self.exporter, match.held)
        return surplus(self.run, match, self.exporter.limits, files, assets)

    def _remove(self, held: Held) -> None:
        assert isinstance(self.exporter, Removes) and held.manifest
        with self.destination.locked_and_refreshed(self._wanted(), dry_run=self.options.dry_run) as check:
            if not self.options.dry_run:
                now = next((it for it in self.catalog.candidates(self.run) if it.id == held.id), None)
                if now and now.manifest != held.manifest:
                    raise PermanentError(f"Another push is writing {held.name}. Let it finish, and try again.")
                with self.destination.writing(held.manifest.fingerprint):
                    check()
                    self.context.has_written = True
                    if now:
                        self.exporter.remove(held.id)
        self.catalog.forget(held)


class Replacement(Removal):
    """The fresh copy's manifest names the old one, so that after a kill the same command knows which is which."""

    _old: tuple[Removal, Match] | None = None

    def deliver(self) -> None:
        result = self.result
        self._old = self._retry(self._find_old)
        if self._old is None:
            Flow.deliver(self)
            return
        there, match = self._old
        assert match.held
        reasons = self._retry(partial(there._surplus, match))
        if reasons and not self.options.force:
            there._record_match(match.held, owned=False)
            result.outcome = "kept"
            result.notes += reasons
            return
        self.destination.owners.setdefault(match.held.id, Owner.of(self.run))
        Flow.deliver(self)
        self._retry(partial(there._remove, match.held))
        result.outcome = "replaced"
        result.notes += there._removed(match.held, reasons)

    def _plan(self) -> Plan:
        work = super()._plan()
        if not (self._old and (old := self._old[1].held) and old.manifest):
            return work
        link = {"replaces": (self._old[0].project, old.id), "generation": old.manifest.generation + 1}
        return replace(work, manifest=work.manifest.but(**link))

    def _in(self, project: str | None) -> Removal:
        """This flow, turned to another project."""
        there = copy(self)
        there.project, there.ignored = project, set()
        return there

    def _copies(self, project: str | None) -> Iterator[tuple[Removal, Match]]:
        there = self._in(project)
        while (match := there._our_copy()) and match.held:
            there.ignored.add(match.held.id)
            yield there, match

    def _find_old(self) -> tuple[Removal, Match] | None:
        """The copy to replace: one that a killed `--replace` has left, else one here, else one in another project."""
        here = list(self._copies(self.project))
        ids = {match.held.id: match.held.manifest for _, match in here if match.held}
        if ids.keys() & self.destination.owners.keys():  # another folder of this push has the same run
            return None
        for id, manifest in ids.items():
            if manifest and manifest.replaces and manifest.options == self.run.keys:
                project, old = manifest.replaces
                for there, match in self._copies(project):
                    held = match.held
                    if held and held.manifest and held.id == old and held.manifest.generation < manifest.generation:
                        self.ignored = ids.keys() - {id}
                        return there, match
        self.ignored = set(ids)
        if here or not (isinstance(self.exporter, Removes) and self.exporter.limits.projects):
            return next(iter(here), None)
        others = [project for project in self.exporter.projects() if project != self.project]
        elsewhere = [found for project in others if (found := next(self._copies(project), None))]
        if len(elsewhere) > 1:
            raise PermanentError(
                f"Several projects have a copy: {listed(there.project for there, _ in elsewhere)}. "
                "Push without --replace, and then `trainer-sync remove --project NAME` those that should go."
            )
        return next(iter(elsewhere), None)
