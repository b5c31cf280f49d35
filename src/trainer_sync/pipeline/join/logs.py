"""Finds the run that each loose log may add points to, by reading both.

It is decided for all runs together, since jobs with one seed begin alike and a log must not join two of them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ...contract import Logs
from ...errors import TrainerSyncError
from ...model import Entry, Evidence, Fate, Note, Run, listed
from ...options import Options
from ..assemble.evidence import belongs, shared_points
from ..assemble.other_records import is_same
from ..discover import Task
from ..discover.locations import Sources
from ..read import read


class _Candidate(NamedTuple):
    """A run that one training in a log agrees with."""

    host: int
    evidence: Evidence
    strength: tuple[bool, int]
    """Whether the log lies in the run's folder, and how many points they share."""


def _winners(candidates: list[_Candidate]) -> list[_Candidate]:
    """For each training in a log, the strongest candidate. A tie has no winner."""

    def beats(rival: _Candidate, candidate: _Candidate) -> bool:
        same = is_same(candidate.evidence.history, rival.evidence.history)
        return same and rival.host != candidate.host and rival.strength >= candidate.strength

    return [candidate for candidate in candidates if not any(beats(rival, candidate) for rival in candidates)]


def _with_log(host: Task, log: Task, evidence: Evidence) -> Task:
    return replace(host.changing_with(log), joined=(*host.joined, (log.item.origin, evidence)))


def _with_rivals(log: Task, rivals: list[str]) -> Task:
    if not rivals:
        return log
    note = Note.remark(
        "log_fits_several", f"this log is added to no run, since it fits several equally well: {listed(rivals)}"
    )
    return replace(log, notes=(*log.notes, *note))


@dataclass
class LogJoiner:
    """What cannot be read here fails again when its own turn comes, and is reported then."""

    sources: Sources
    options: Options
    _last_versions: object = None
    _last_joined: list[Task] | None = None

    def join(self, tasks: list[Task]) -> list[Task]:
        """The tasks without the logs that have joined another task's run."""
        logs = []
        hosts = []
        for at, task in enumerate(tasks):
            if not task.source:
                continue
            if not isinstance(self.sources[task.source], Logs):
                if task.item.id is None:
                    hosts.append(at)
            elif self.options.recover or not task.preference:
                logs.append(at)
        if not (logs and hosts):
            return tasks
        # A watch does not read idle logs at every poll.
        versions = [(task.item.label, task.item.version) for task in tasks]
        if (
            self._last_joined is None
            or versions != self._last_versions
            or any(version is None for _, version in versions)
        ):
            self._last_joined = self._joined(tasks, logs, hosts)
            self._last_versions = versions
        return self._last_joined

    def _runs(self, task: Task) -> list[Run]:
        try:
            runs = read(self.sources[task.source], task.item, self.options.timeout)
        except (TrainerSyncError, OSError):
            return []
        return [run for run in runs if run.trainer and not run.manifest]

    def _evidence(self, log: Task, runs: list[Run]) -> list[Evidence]:
        source = self.sources[log.source]
        assert isinstance(source, Logs)
        try:
            return [evidence for evidence in source.evidence(log.item, runs) if len(evidence.history)]
        except (TrainerSyncError, OSError):
            return []

    def _candidates(self, log: Task, host: int, runs: list[Run]) -> list[_Candidate]:
        is_in_folder = any(log.item.origin in run.earlier_origins for run in runs)
        candidates = []
        for training in self._evidence(log, runs):
            evidence = replace(training, is_in_folder=is_in_folder)
            if shared := [shared_points(run, evidence) for run in runs if belongs(run, evidence)]:
                candidates.append(_Candidate(host, evidence, (is_in_folder, max(shared))))
        return candidates

    def _joined(self, tasks: list[Task], logs: list[int], hosts: list[int]) -> list[Task]:
        candidates: dict[int, list[_Candidate]] = {at: [] for at in logs}
        for host in hosts:
            if runs := self._runs(tasks[host]):
                for at in logs:
                    candidates[at] += self._candidates(tasks[at], host, runs)
        kept = dict(enumerate(tasks))
        for at in logs:
            log = tasks[at]
            winners = _winners(candidates[at])
            if not winners:
                kept[at] = _with_rivals(log, [tasks[candidate.host].item.label for candidate in candidates[at]])
                continue
            for candidate in winners:
                kept[candidate.host] = _with_log(kept[candidate.host], log, candidate.evidence)
            taken = tuple(candidate.evidence for candidate in winners)
            if all(
                any(is_same(training.history, evidence.history) for evidence in taken)
                for training in self._evidence(log, [])
            ):
                host = winners[0].host
                kept[host] = kept[host].answering_for(self._with_its_files(kept.pop(at), kept[host]))
            else:
                kept[at] = replace(log, taken=taken)
        return list(kept.values())

    def _with_its_files(self, log: Task, host: Task) -> Task:
        """A log from elsewhere gives only points. The rest of its text stays behind."""
        if not self.options.lists_everything:
            return log
        cause = "a log outside its run's folder gives only points"
        outside = [path for path in log.item.paths if path not in host.item.paths]
        entries = [Entry("files", path, cause, fate=Fate.NOT_CHOSEN) for path in outside]
        return replace(log, store_entries=(*log.store_entries, *entries))
