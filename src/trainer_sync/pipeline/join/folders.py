"""The folders that one job was resumed through make one run, which is the last one's."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...contract import Glance, Logs, Resumes, Source
from ...errors import TrainerSyncError
from ...model import KeyOptions, Manifest, Run
from ...options import Options
from ..assemble.descent import inherits, last_written_ms, shows_descent, was_silent
from ..assemble.identity import describe
from ..discover import Earlier, Task
from ..discover.locations import Sources
from ..read import read


class _Folder(NamedTuple):
    """What is kept of a run, since a sweep may not fit in memory."""

    manifest: Manifest
    began_ms: int
    written_ms: int
    is_alone: bool
    """Its folder has no other run, which would get lost with it."""

    @classmethod
    def of(cls, runs: list[Run]) -> "_Folder":
        run = runs[0].replace(status="finished") if runs[0].lacks_end else runs[0]
        return cls(describe(run, KeyOptions()), run.resumed_ms or 0, last_written_ms(run), len(runs) == 1)

    @property
    def saved_step(self) -> int:
        return self.manifest.saved_step or 0


@dataclass
class FolderJoiner:
    """Joins resumed folders, and remembers what it has read from one poll of a watch to the next."""

    sources: Sources
    options: Options
    _glances: dict[str, tuple[object, Glance | None]] = field(default_factory=dict)
    _folders: dict[str, tuple[object, _Folder | None]] = field(default_factory=dict)
    _inherits: dict[tuple[str, str, str | None], bool] = field(default_factory=dict)

    def join(self, tasks: list[Task]) -> list[Task]:
        """The tasks without the folders that another one goes on from."""
        kept = dict(enumerate(tasks))
        for family in self._families(tasks):
            folders = {}
            for at in family:
                if folder := self._folder(tasks[at]):
                    folders[at] = folder
            for parent, heir in self._heirs(tasks, folders):
                kept[heir] = _with_earlier_folder(kept[heir], kept.pop(parent), folders[parent].saved_step)
        return list(kept.values())

    def _families(self, tasks: list[Task]) -> list[list[int]]:
        """The folders that begin alike, where one has not ended."""
        resumable = [
            at for at, task in enumerate(tasks) if task.source and isinstance(self.sources[task.source], Resumes)
        ]
        if len(resumable) < 2:
            return []
        families: dict[str, list[int]] = {}
        unfinished = set()
        for at in resumable:
            if glance := self._glance(tasks[at]):
                families.setdefault(glance.beginning, []).append(at)
                if not glance.has_ended:
                    unfinished.add(glance.beginning)
        return [family for beginning, family in families.items() if len(family) > 1 and beginning in unfinished]

    def _glance(self, task: Task) -> Glance | None:
        item = task.item
        source = self.sources[task.source]
        assert isinstance(source, Resumes)
        seen_version, glance = self._glances.get(item.label, (None, None))
        if item.version is None or seen_version != item.version:
            glance = source.glance(item)
            self._glances[item.label] = item.version, glance
        return glance

    def _runs(self, task: Task) -> list[Run]:
        try:
            return read(self.sources[task.source], task.item, self.options.timeout)
        except (TrainerSyncError, OSError):  # it fails again when its own turn comes, and is reported then
            return []

    def _folder(self, task: Task) -> _Folder | None:
        """A folder is read again at a later poll only when a state has changed, and not while just its log grows."""
        label = task.item.label
        glance = self._glance(task)
        version = glance and glance.states
        seen_version, folder = self._folders.get(label, (None, None))
        if not self.options.watch or seen_version != version:
            runs = self._runs(task)
            folder = _Folder.of(runs) if runs else None
            self._folders[label] = version, folder
        return folder

    def _heirs(self, tasks: list[Task], folders: dict[int, _Folder]) -> list[tuple[int, int]]:
        """Pairs of a folder and the one that goes on from it, the oldest first. Other children are branches."""

        def beginning(at: int) -> tuple[int, int]:
            return folders[at].began_ms, folders[at].saved_step

        children: dict[str, list[int]] = {}
        for at in sorted(folders, key=beginning):
            for sign in filter(None, (folders[at].manifest.first_timings, *folders[at].manifest.resumed_from)):
                children.setdefault(sign, []).append(at)
        heirs: dict[int, int] = {}
        for at in sorted(folders, key=lambda at: folders[at].saved_step):
            parent = folders[at]
            manifest = folders[at].manifest
            if manifest.status == "finished" or not parent.is_alone:
                continue
            signs = filter(None, (manifest.first_timings, manifest.origin, manifest.output_dir))
            candidates = {child for sign in signs for child in children.get(sign, ())} - {at, *heirs.values()}
            for child in sorted(candidates, key=beginning):
                if shows_descent(folders[child].manifest, manifest) and self._goes_on(tasks[child], tasks[at], parent):
                    if was_silent(parent.written_ms, folders[child].began_ms):
                        heirs[at] = child
                    break
        return list(heirs.items())

    def _goes_on(self, child: Task, parent: Task, folder: _Folder) -> bool:
        key = child.item.label, parent.item.label, folder.manifest.history
        if not (self.options.watch and self._inherits.get(key)):
            ours = self._runs(child)
            theirs = self._runs(parent)
            self._inherits[key] = bool(ours and theirs) and inherits(ours[0], theirs[0])
        return self._inherits[key]


def _with_earlier_folder(heir: Task, parent: Task, step: int) -> Task:
    earlier = (*parent.earlier, Earlier(replace(parent, earlier=()), step))
    return replace(heir.answering_for(parent).changing_with(parent), earlier=earlier)


def may_be_fragment(task: Task, source: Source) -> bool:
    """A Trainer's folder has its whole history, and descends from another by rules of its own."""
    return not (task.earlier or task.joined or task.taken) and (source.is_tracker or isinstance(source, Logs))
