"""Notes about `--join`: without it, which runs it would make one; with it, which earlier copies are left over."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..model import Note, counted, listed, quoted
from ..pipeline.commands.load import Loaded
from ..pipeline.commands.transfer import Transfer
from ..pipeline.discover.locations import Sources
from ..pipeline.join.folders import may_be_fragment
from ..pipeline.report import Result

if TYPE_CHECKING:  # a Trainer's folders are no fragments, so that code is imported where it is needed
    from ..pipeline.assemble.jobs import Fragment


class FragmentHint:
    """Says which runs `--join` would make one, from a summary of each that is made as it is loaded."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._fragments: dict[str, Fragment] = {}
        """By the item's label, so that a watch keeps only the latest."""
        self._unread: list[Callable[[], Loaded]] = []
        self._has_resumed_run = False

    def has(self, label: str) -> bool:
        return label in self._fragments

    def add(self, loaded: Loaded) -> None:
        task = loaded.task
        if len(loaded.runs) != 1:
            return
        source = self._sources[task.source]
        if not may_be_fragment(task, source):
            return
        from ..pipeline.assemble.jobs import has_ended
        from ..pipeline.assemble.resume_points import begins_afresh
        from ..pipeline.join.fragments import summarised

        run = loaded.runs[0].whole
        # Most runs are whole, and going through their params would cost more than all the rest of this.
        if not (has_ended(run, records_endings=source.has_projects) and begins_afresh(run)):
            self._fragments[task.item.label] = summarised(run, task, source)
            self._has_resumed_run |= not begins_afresh(run)

    def add_unread(self, load: Callable[[], Loaded]) -> None:
        """For one that its stamp has spared. It is read only if another run shows that a job was resumed."""
        self._unread.append(load)

    def tell(self, results: Sequence[Result]) -> None:
        """The note goes to each job's first fragment."""
        if self._has_resumed_run or any(note.kind == "goes_further" for result in results for note in result.notes):
            for load in self._unread:
                self.add(load())
        if not self._fragments:
            return
        from ..pipeline.assemble.jobs import Job, jobs_among

        units = (Job(fragment, [label]) for label, fragment in self._fragments.items())
        jobs = {job.keys[0]: job for job in jobs_among(units) if len(job.keys) > 1}
        for result in results:
            if job := jobs.get(result.source):
                result.notes += _notes(job.keys[1:], result)


def _notes(later: list[str], first: Result) -> list[Note]:
    fragments = f"{counted(len(later), 'later fragment')} ({listed(later, 3)})"
    if any(note.kind == "goes_further" for note in first.notes):
        text = (
            f"its copy goes further, as after --join, and without that flag its {fragments} count as other runs. "
            "Give --join to every command, and a push with it names the copies that are left over"
        )
        return Note.warning("joined_before", text, len(later))
    return Note.remark(
        "could_join", f"the job was resumed, and has {fragments}. --join makes one run of them", len(later)
    )


def mention_fragment_copies(transfer: Transfer) -> None:
    """Under `--join`, names the copies that a push without it made of later fragments. Only `remove` takes them."""
    from ..pipeline.assemble.fragments import FRAGMENTS_TAG

    task = transfer.run.task
    if not (transfer.options.join and task.earlier and FRAGMENTS_TAG in transfer.run.whole.tags):
        return
    copies = {
        held.id: held.name
        for origin in task.parts
        for held in transfer.catalog.with_origin(origin)
        if held.id != transfer.result.run_id
    }
    if not copies:
        return
    later = [*(earlier.task.item for earlier in task.earlier[1:]), task.item]
    ids = [f"--run {quoted(item.id)}" for item in later if item.id]
    how = " ".join(ids) if len(ids) == len(later) else "those fragments as its sources"
    text = (
        f"{counted(len(copies), 'copy', 'copies')} of its later fragments left over from a push without --join: "
        f"{listed(name if name == id else f'{name} ({id})' for id, name in copies.items())}. "
        f"`trainer-sync remove` takes them, without --join and with {how}"
    )
    transfer.result.notes += Note.warning("fragment_copies", text, len(copies))
