"""A batch that `--watch` and the callback run again and again. It keeps a cursor for each run that may grow."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..contract import Exporter, Follows, Grows
from ..errors import TrainerSyncError
from ..pipeline.commands.follow import Cursor, restore_digest, send_increment
from ..pipeline.commands.load import Context
from ..pipeline.commands.transfer import Transfer
from ..pipeline.discover import Task
from ..pipeline.discover.locations import Location
from ..pipeline.match import Owner
from ..pipeline.report import Result
from .batch import Batch


class Following(Batch):
    def __init__(self, locations: Sequence[Location], to: Sequence[Callable[[], Exporter]], context: Context) -> None:
        super().__init__(locations, to, context)
        self._cursors: dict[tuple[str, str], Cursor] = {}
        """By item and destination."""

    @property
    def without_digest(self) -> set[str]:
        """The items whose runs were last written as increments."""
        return {label for (label, _), cursor in self._cursors.items() if cursor.manifest.history is None}

    def _follows(self, task: Task) -> bool:
        """False where new rows do not say what to send: under some options, or with files or other records."""
        options = self.context.options
        return options.watch and not (
            options.dry_run or "files" in task.kinds or task.records or options.step_key or options.start_time
        )

    def run(self, tasks: Sequence[Task], among: Sequence[Task] = ()) -> list[Result]:
        self.context.stopping.clear()
        results = list[Result]()
        rest = []
        for task in tasks:
            sent = self._send_tail(task)
            results += sent
            if len(sent) < len(self.destinations):
                rest.append(task)
        return results + (super().run(rest, among or tasks) if rest else [])

    def _send_tail(self, task: Task) -> list[Result]:
        """Reads only the end of the item. Returns a result for each destination that this was enough for."""
        keys = [(task.item.label, destination.exporter.address) for destination in self.destinations]
        if task.error or task.joined or task.taken:
            return []
        if not self._follows(task) or any(key not in self._cursors for key in keys):
            return []
        source = self.context.sources[task.source]
        first = self._cursors[keys[0]]
        tail = None
        results = list[Result]()
        with suppress(TrainerSyncError, OSError):  # reading it whole will name the cause
            tail = source.tail(task.item, first.source.task.item, first.step) if isinstance(source, Grows) else None
        if not tail:
            return []
        for key, destination in zip(keys, self.destinations, strict=True):
            cursor = replace(self._cursors[key], source=replace(self._cursors[key].source, task=task))
            result = self._result(cursor.source, task, destination)
            if not (added := cursor.new_in_tail(tail, self.context.options)):
                break
            del self._cursors[key]
            if moved := send_increment(Transfer.of(cursor.source, destination, self.context, result), cursor, added):
                self._cursors[key] = moved
                self.context.observer.settled(result)
                results.append(result)
        return results

    def carry_out(self, transfer: Transfer, *, is_last: bool) -> None:
        run = transfer.run
        destination = transfer.destination
        if not (run.is_latest and isinstance(destination.exporter, Follows)):
            super().carry_out(transfer, is_last=is_last)
            return
        key = run.task.item.label, destination.exporter.address
        if (cursor := self._cursors.pop(key, None)) and cursor.begins(run.whole):
            cursor = replace(cursor, source=replace(cursor.source, task=run.task, notes=run.notes))
            if not (self._follows(run.task) and (added := cursor.new_in(run.whole))):
                restore_digest(replace(transfer, result=replace(transfer.result), writes=[]), cursor, run.whole)
            elif moved := send_increment(replace(transfer, writes=[]), cursor, added):
                self._cursors[key] = moved
                destination.owners[moved.held.id] = Owner(run.task, run.position, moved.manifest)
                return
        super().carry_out(transfer, is_last=is_last)
        if (
            self._follows(run.task)
            and transfer.held
            and not any(note.kind == "media_ahead" for note in transfer.result.notes)
            and (cursor := Cursor.after(transfer.run, transfer.held, transfer.result.points))
        ):
            self._cursors[key] = cursor
