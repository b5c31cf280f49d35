"""`--live`: a push where the destination may have this training as a live run."""

import time
from contextlib import suppress
from copy import deepcopy

from ...contract import Completes
from ...errors import PermanentError, TemporaryError, explain
from ...model import Run
from ..match.live import Live, is_this_training, overlap
from ..notes import remark, warning
from ..plan.live import absent_points, plan_completion
from .push import Flow

# A plain push reads this many of other people's runs at most, just to mention one.
_MOST_READ = 3
_FIRST_RECORDS = 50


class LiveFlow(Flow):
    def _push(self) -> None:
        if self.options.live != "copy" and self._retry(self._use_live):
            return
        super()._push()
        if self.options.live == "copy" and self.result.outcome == "created":
            with suppress(TemporaryError):  # the run has arrived, and only a note is at stake
                if live := self._find():
                    notes = [note for note in self.result.notes if note.kind != "live_namesake"]
                    self.result.notes = notes + remark("live_copy", name=live.held.name)

    def _find_instead(self) -> Live | None:
        """A copy of our own goes on as it is."""
        return None if self._match().copy else self._find()

    def _find(self) -> Live | None:
        source, catalog, found = self.run.whole, self.catalog, []
        runs = [] if source.id else list(catalog.live.values())
        if self.options.live == "copy" and len(runs) > _MOST_READ:
            runs = [held for held in runs if held.name == source.name][:_MOST_READ]
        for held in runs:
            if (seen := catalog.first_records.get(held.id)) and overlap(source, seen).contradicted:
                continue
            try:
                live = self.exporter.read(held.id)
            except Exception as error:
                if isinstance(failure := explain(error, self.exporter.location), TemporaryError):
                    raise failure from error
                live = Run(name=held.name)
            catalog.first_records[held.id] = deepcopy(Run(name="", history=live.history.between(0, _FIRST_RECORDS)))
            if is_this_training(source, live, shared := overlap(source, live)):
                found.append(Live(held, live, shared))
        if len(found) > 1:
            self.result.notes += warning("live_unclear", names=[live.held.name for live in found])
        return found[0] if len(found) == 1 else None

    def _use_live(self) -> bool:
        """False if there is no live run to use."""
        result, exporter, skips = self.result, self.exporter, self.options.live == "skip"
        with self.destination.locked_and_refreshed(self._wanted(), dry_run=self.options.dry_run or skips) as check:
            if not (live := self._find_instead()):
                return False
            self._record_match(live.held, owned=False)
            name = live.held.name
            if skips:
                lacking = absent_points(self.run, live.overlap.absent).points
                result.outcome = "skipped"
                result.notes += remark("live_skipped", name=name, lacking=f"{lacking:,}")
                return True
            if not isinstance(exporter, Completes):
                raise PermanentError(f"{exporter.location} cannot add to the live run {name}. Use --live copy or skip.")
            work = plan_completion(self.run, live, exporter.limits, time.time() * 1000)
            result.sent = max(result.sent, work.new.points)
            if work.new.points and not self.options.dry_run:
                check()
                self.context.has_written = True
                exporter.complete(live.held.id, work.new)
                absent = overlap(self.run.whole, exporter.read(live.held.id)).absent
                if absent_points(self.run, absent).points > work.left_out:
                    raise PermanentError(
                        f"{exporter.location} accepted points for {name} but does not return them all. Check that run."
                    )
        result.outcome = "skipped" if work.is_busy else "extended" if result.sent else "unchanged"
        result.notes += work.notes
        return True
