"""A source's entity as the destination is to have it: with the ids that its runs and models have there."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model import Asset, Content, Entity, as_bytes
from ...privacy import Kind
from ...privacy.files import masked_content
from ...privacy.kinds import kind_of_file

_DIGITS = 32
_ID = re.compile(f"[0-9a-f]{{{_DIGITS}}}")


def ids_in(value: Any) -> set[str]:
    """Without any prefix."""
    return set(_ID.findall(json.dumps(value)))


class Links:
    """What has become of a source's runs, and of the entities that others link to, in one destination."""

    def __init__(self) -> None:
        self.arrived: set[str] = set()
        self._failed: dict[str, str] = {}
        self._new_ids: dict[str, str] = {}

    def add(self, old_id: str, new_id: str) -> None:
        self.arrived.add(old_id)
        self._failed.pop(old_id[-_DIGITS:], None)
        if old_id != new_id and _ID.fullmatch(new_id[-_DIGITS:]):
            self._new_ids[old_id[-_DIGITS:]] = new_id[-_DIGITS:]

    def add_failure(self, old_id: str, name: str) -> None:
        if old_id not in self.arrived:
            self._failed[old_id[-_DIGITS:]] = name

    def awaited_by(self, entity: Entity) -> str | None:
        """The name of something that it links to, and that has failed. Many a link cannot be changed later."""
        ids = ids_in(entity.fields) if self._failed else ()
        return next((self._failed[id] for id in ids if id in self._failed), None)

    def changed_among(self, ids: set[str]) -> bool:
        return not ids.isdisjoint(self._new_ids)

    def in_text(self, text: str) -> str:
        return _ID.sub(lambda found: self._new_ids.get(found[0], found[0]), text)

    def applied_to(self, entity: Entity) -> Entity:
        if not self._new_ids:
            return entity
        fields, details = json.loads(self.in_text(json.dumps([entity.fields, entity.details])))
        return replace(entity, fields=fields, details=details)


def outgoing_files(entity: Entity, relink: Callable[[str], str], *, masks: bool) -> list[Asset]:
    """Each masks itself when it is fetched."""

    def outgoing(file: Asset) -> Asset:
        def fetch(folder: Path) -> Content:
            text = as_bytes(file.fetch(folder)).decode(errors="surrogateescape")
            return relink(text).encode(errors="surrogateescape")

        def mask(content: Content, folder: Path) -> tuple[Content, bool]:
            # A model is often logged with the config that trained it.
            kind = min(kind_of_file(file.name), Kind.TEXT)
            return masked_content(content, folder, path=file.name, kind=kind, has_columns=kind > Kind.DATA)

        masked = replace(file, mask=mask if masks else None)
        return replace(masked, fetch=fetch, sha256=None) if file.name in entity.linking_files else masked

    return [outgoing(file) for file in entity.files()]
