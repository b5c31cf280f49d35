"""Between discover and read: finds the run that each loose log belongs to, by reading both.

It is decided for all runs together, since jobs with one seed begin alike and a log must not join two of them.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..contract import Logs
from ..errors import TrainerSyncError
from ..model import Evidence, Note, Run, listed
from ..options import Options
from .assemble.evidence import shared_points, why_another_job
from .assemble.recovery import is_same
from .discover import Task
from .discover.locations import Sources
from .read import read

_FILE = re.compile(r"([/\\]logs?)?[/\\][^/\\]*$")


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
    versions = (host.item.version, log.item.version)
    item = replace(host.item, version=None if None in versions else versions)
    return replace(host, item=item, joined=(*host.joined, (log.item.origin, evidence)))


@dataclass
class LogJoiner:
    """What cannot be read here fails again when its own turn comes, and is reported then."""

    sources: Sources
    options: Options
    _asked: object = None
    _answer: list[Task] | None = None

    def of(self, tasks: list[Task]) -> list[Task]:
        logs = [at for at, task in enumerate(tasks) if task.source and isinstance(self.sources[task.source], Logs)]
        others = sorted(set(range(len(tasks))) - set(logs))
        hosts = [at for at in others if tasks[at].source and tasks[at].item.id is None]
        if not (logs and hosts):
            return [task for task in tasks if not task.optional]
        # A watch does not read idle logs at every poll.
        asked = [(task.item.label, task.item.version) for task in tasks]
        if self._answer is None or asked != self._asked or any(version is None for _, version in asked):
            self._asked, self._answer = asked, self._join(tasks, logs, hosts)
        return self._answer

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
            return [each for each in source.evidence(log.item, runs) if len(each.history)]
        except (TrainerSyncError, OSError):
            return []

    def _candidates(self, log: Task, host: int, runs: list[Run]) -> list[_Candidate]:
        beside = any(log.item.origin in run.earlier_origins for run in runs)
        candidates = []
        for evidence in (replace(each, beside=beside) for each in self._evidence(log, runs)):
            if shared := [shared_points(run, evidence) for run in runs if not why_another_job(run, evidence)]:
                candidates.append(_Candidate(host, evidence, (beside, max(shared))))
        return candidates

    def _join(self, tasks: list[Task], logs: list[int], hosts: list[int]) -> list[Task]:
        # A run's source has already read the logs in its folder.
        folders = {tasks[host].item.origin for host in hosts}
        loose = [
            at for at in logs if not (tasks[at].optional and _FILE.sub("", tasks[at].item.origin or "") in folders)
        ]
        candidates: dict[int, list[_Candidate]] = {at: [] for at in loose}
        for host in hosts if loose else ():
            runs = self._runs(tasks[host])
            for at in loose if runs else ():
                candidates[at] += self._candidates(tasks[at], host, runs)
        kept, strays = {at: tasks[at] for at in set(range(len(tasks))) - set(logs)}, []
        for at in loose:
            log, won = tasks[at], _winners(candidates[at])
            for candidate in won:
                kept[candidate.host] = _with_log(kept[candidate.host], log, candidate.evidence)
            taken, alone = tuple(candidate.evidence for candidate in won), self._evidence(log, [])
            rest = [each for each in alone if not any(is_same(each.history, it.history) for it in taken)]
            if log.optional:
                strays += [log.item.label] * bool(rest and not won)
            elif rest or not won:
                rivals = [] if won else [tasks[candidate.host].item.label for candidate in candidates[at]]
                notes = Note.remark(
                    "log_fits_several", f"it joins no run, since it fits several equally well: {listed(rivals)}"
                ) * bool(rivals)
                kept[at] = replace(log, taken=taken, notes=(*log.notes, *notes))
        if strays:
            note = Note.of(
                "stray_logs",
                "remark",
                f"these logs belong to no one run here, and can be pushed by name: {listed(strays)}",
                len(strays),
            )
            kept[hosts[0]] = replace(kept[hosts[0]], notes=(*kept[hosts[0]].notes, note))
        return [kept[at] for at in sorted(kept)]
