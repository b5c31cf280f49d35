"""`verify`: stops after match, and reports what differs."""

from dataclasses import replace

from ...contract import Scope
from ...errors import TrainerSyncError, brief
from ..match import Match
from ..match.catalog import Catalog
from ..match.files import Missing, lacking_in_original
from ..match.live import Live
from ..notes import warning
from ..plan.live import absent_points
from ..report.differences import verdict
from .live import LiveFlow


class Verification(LiveFlow):
    def _visit(self, catalog: Catalog) -> None:
        self._retry(self._verify)

    def _verify(self) -> None:
        if self.options.live != "copy" and (live := self._find_instead()):
            self._verify_live(live)
        else:
            self._verify_copy()

    def _verify_copy(self) -> None:
        match, result, owners = self._match(), self.result, self.destination.owners
        if not match.copy and self.destination.look_up(self._wanted()):
            match = self._match()
        # Where runs nest, a copy has its parent's id in place of a group.
        if (
            match.stored
            and match.stored.parent
            and match.stored.parent == self.catalog.parent_of(self.run, is_new=True)
        ):
            match = replace(match, stored=match.stored.but(group=self.run.whole.group))
        if match.held is None or (match.kind == "diverged" and match.held.id in owners):
            result.outcome = "missing"
            return
        result.outcome, result.points, notes = verdict(
            self.run, match, self._lacking(match), self.exporter.limits, self.options
        )
        # Without --all nothing has looked whether an earlier push carried them.
        result.notes = [note for note in notes + result.notes if self.options.all or note.kind != "not_carried"]
        self._record_match(match.held, owned=bool(match.copy))

    def _lacking(self, match: Match) -> Missing:
        if not (match.kind == "original" and match.held and self.options.kinds):
            return super()._lacking(match)
        run, sources, listings, spec = self.run, self.context.sources, self.context.originals, self.exporter.address
        try:
            if (spec, self.project) not in listings:
                scope = Scope(projects=(self.project,) if self.project and self.exporter.limits.projects else ())
                listings[spec, self.project] = {item.id: item for item in sources[spec].discover(scope)}
        except TrainerSyncError as error:
            return Missing(notes=warning("not_compared", cause=brief(error)))
        if not (original := listings[spec, self.project].get(match.held.id)):
            return Missing(notes=warning("not_compared", cause="the original is not listed as a source"))
        copy = sources[run.task.source], replace(run.task.item, run=run.whole)
        return lacking_in_original(copy, (sources[spec], original), self.options.kinds)

    def _verify_live(self, live: Live) -> None:
        lacking = absent_points(self.run, live.overlap.absent).points
        problems = warning("live_lacks", lacking, name=live.held.name)
        problems += warning("not_compared", self.options.all, cause="a run that was logged live gets only points")
        self.result.outcome, self.result.notes = "different" if problems else "identical", problems + self.result.notes
        self._record_match(live.held, owned=False)
