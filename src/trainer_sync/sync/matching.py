"""Decides which held run, if any, is the source's. docs/sync.md has the rules in prose."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..contract import Held
from ..errors import PermanentError, TrainerSyncError
from ..model import KeyOptions, Manifest, Run, counted, listed
from .catalog import Catalog
from .diff import Diff, compare
from .identity import Identity
from .selection import select

_RECORDS_THAT_PROVE_IDENTITY = 10


class Claim(NamedTuple):
    """The history that a held run has been matched with in this push."""

    label: str
    history: str
    ending: str | None

    def covers(self, identity: Identity) -> bool:
        return self.history == identity.history and (
            None in (self.ending, identity.ending) or self.ending == identity.ending
        )


@dataclass
class Candidate:
    held: Held
    manifest: Manifest
    diff: Diff
    stored: Run | None
    """The run as read back; None if its manifest settled the question."""
    names: Collection[str] = ()
    """The metrics that it has."""


@dataclass
class Match:
    found: Candidate | None = None
    diverged: Candidate | None = None
    """Without `found`: the closest run that the source was pushed to before, and that now disagrees with it."""
    twins: list[str] = field(default_factory=list)

    def notes(self) -> list[str]:
        diff, notes = self.found.diff if self.found else Diff(), []
        if diff.ahead:
            notes.append("the destination goes on further than this source")
        if diff.old_ending > 0 and not diff.ahead:
            notes.append(f"the destination also keeps {counted(diff.old_ending, 'point')} of an earlier ending")
        if diff.superseded:
            notes.append(f"{counted(diff.superseded, 'point')} of an ending left out: training has gone on")
        if self.twins:
            notes.append(f"the destination has this run twice or more; you may delete {listed(self.twins)}")
        return notes


class NotYet(TrainerSyncError):
    """The best match came from another folder of this push, which has the first claim on it."""


@dataclass
class Matcher:
    run: Run
    identity: Identity
    options: KeyOptions
    read: Callable[[Held], Run]
    claims: Mapping[str, Claim]
    waiting_origins: Collection[str] = ()
    new: bool = False
    trust_manifests: bool = True

    def match(self, catalog: Catalog) -> Match:
        result = Match()
        candidates = self._candidates(catalog)
        best: tuple[bool, bool, int, bool] | None = None
        for held, manifest in candidates:
            if best is not None and self._best_case(held, manifest) <= best:
                continue
            claim = self.claims.get(held.id)
            taken = claim is not None and not claim.covers(self.identity)
            same_origin = manifest.origin == self.identity.origin
            if not same_origin and (taken or self._other_arguments(manifest)):
                continue
            candidate = self._from_manifest(held, manifest) or self._from_points(held, manifest)
            diff = candidate.diff
            if diff.conflicts:
                related = same_origin or (not self.trust_manifests and manifest.history == self.identity.history)
                closer = result.diverged is None or diff.agreed >= result.diverged.diff.agreed
                if related and closer and manifest.options == self.options:
                    result.diverged = candidate
            elif not taken and (same_origin or self._convincing(candidate)):
                rank = (manifest.options == self.options, same_origin, diff.agreed, diff.equal)
                if best is None or rank > best:
                    best, result.found = rank, candidate
        if found := result.found:
            owner = found.manifest.origin
            if owner != self.identity.origin and owner in self.waiting_origins and found.held.id not in self.claims:
                raise NotYet
            result.twins = [held.id for held, other in candidates if held is not found.held and _twins(found, other)]
        return result

    def _candidates(self, catalog: Catalog) -> list[tuple[Held, Manifest]]:
        runs = {held.id: held for held in catalog.with_fingerprint(self.identity.fingerprint)}
        # A run with no record yet has no fingerprint to speak of, so its folder has to do.
        for held in catalog.with_origin(self.identity.origin):
            if held.manifest and not self.run.id and (held.manifest.last_time_ms is None or not len(self.run.history)):
                runs.setdefault(held.id, held)
        pairs = [(held, held.manifest) for held in runs.values() if held.manifest]
        if newer := [held.id for held, manifest in pairs if manifest.version > 1]:
            raise PermanentError(f"Run {newer[0]} was written by a newer trainer-sync. Upgrade to continue it.")
        pairs = [pair for pair in pairs if not self.new or pair[1].options == self.options]
        return sorted(
            pairs,
            key=lambda pair: (*self._best_case(*pair), pair[1].history == self.identity.history),
            reverse=True,
        )

    def _best_case(self, held: Held, manifest: Manifest) -> tuple[bool, bool, int, bool]:
        records = self.identity.records
        if manifest.history and not manifest.writing and not held.doubtful:
            records = min(records, manifest.records)
        return manifest.options == self.options, manifest.origin == self.identity.origin, records, True

    def _other_arguments(self, manifest: Manifest) -> bool:
        ours, theirs = self.identity.arguments_without_paths, manifest.arguments_without_paths
        return bool(ours and theirs and ours != theirs)

    def _convincing(self, candidate: Candidate) -> bool:
        """Whether a run from another origin is this run, and not one that merely began the same way."""
        manifest = candidate.manifest
        return (
            candidate.diff.equal
            or manifest.history == self.identity.history
            or candidate.diff.agreed >= _RECORDS_THAT_PROVE_IDENTITY
            or (manifest.arguments is not None and manifest.arguments == self.identity.arguments)
        )

    def _from_manifest(self, held: Held, manifest: Manifest) -> Candidate | None:
        """The diff, if the digests prove that the destination holds a prefix of the source."""
        identity = self.identity
        if not self.trust_manifests or manifest.writing or held.doubtful or manifest.params != identity.params:
            return None
        whole = manifest.history == identity.history
        records = identity.records if whole else manifest.records
        if not whole and (records >= identity.records or identity.history_of_first(records) != manifest.history):
            return None
        has_ending = identity.ending in (None, manifest.ending)
        if not has_ending and manifest.ending is not None:
            return None
        diff = Diff(agreed=records, behind=not whole)
        if whole and has_ending:
            return Candidate(held, manifest, diff, None, select(self.run, manifest.options).history.names)
        # Key options drop records, so the rows are followed through them by number.
        history = self.run.history
        rows = np.arange(len(history))
        unsent = np.where(history.is_ending, not has_ending, rows >= identity.rows_of_first(records))
        view = select(self.run.but(history=replace(history, times_ms=rows)), manifest.options)
        unsent = unsent[view.history.times_ms]
        absent = {name: unsent[series.rows] for name, series in view.history.series.items()}
        diff.absent = {name: chosen for name, chosen in absent.items() if chosen.any()}
        diff.scores = {} if has_ending else view.scores
        return Candidate(held, manifest, diff, None, [name for name, chosen in absent.items() if not chosen.all()])

    def _from_points(self, held: Held, manifest: Manifest) -> Candidate:
        stored = self.read(held)
        diff = compare(select(self.run, manifest.options), stored)
        return Candidate(held, manifest, diff, stored, [*stored.history.series, *stored.scores])


def _twins(found: Candidate, other: Manifest) -> bool:
    ours = found.manifest
    return bool(ours.history) and (other.origin, other.options, other.history) == (
        ours.origin,
        ours.options,
        ours.history,
    )
