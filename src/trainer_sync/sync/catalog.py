"""What one project of a destination holds: listed once, then kept up to date with this push's own writes."""

from collections.abc import Iterable

from ..contract import Held
from ..model import digest


class Catalog:
    def __init__(self, listing: Iterable[Held]) -> None:
        self._by_fingerprint: dict[str, dict[str, Held]] = {}
        self._by_origin: dict[str, dict[str, Held]] = {}
        self._originals: dict[str, Held] = {}
        self.live_names: set[str] = set()
        """The names of the runs that trainer-sync did not make."""
        self.stale: set[str] = set()
        """Fingerprints whose runs may have changed since the listing."""
        for held in listing:
            self.add(held)

    def add(self, held: Held) -> None:
        if held.source_id:
            self._originals[digest(held.source_id)] = held
        if held.manifest is None:
            self.live_names.add(held.name)
            return
        # A run that was pushed before its first record takes that record's fingerprint.
        before = self._by_origin.get(held.manifest.origin, {}).get(held.id)
        if before and before.manifest:
            self._by_fingerprint[before.manifest.fingerprint].pop(held.id, None)
        self._by_fingerprint.setdefault(held.manifest.fingerprint, {})[held.id] = held
        self._by_origin.setdefault(held.manifest.origin, {})[held.id] = held

    @property
    def empty(self) -> bool:
        return not (self._by_origin or self.live_names)

    def original(self, fingerprint: str) -> Held | None:
        """The run whose own id gave this fingerprint."""
        return self._originals.get(fingerprint)

    def with_fingerprint(self, fingerprint: str) -> list[Held]:
        return list(self._by_fingerprint.get(fingerprint, {}).values())

    def with_origin(self, origin: str) -> list[Held]:
        return [
            held
            for held in list(self._by_origin.get(origin, {}).values())
            if held.manifest and held is self._by_fingerprint[held.manifest.fingerprint].get(held.id)
        ]
