"""Links between runs and models: the ids in their texts, which a destination may have replaced with its own."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...model import Entity, Manifest, Run
from ...model.run import NEW_PARAM_TAG, OWN_TAGS
from ...patterns import lazy_pattern

_DIGITS = 32
_ID = lazy_pattern(f"(?<![0-9a-f])[0-9a-f]{{{_DIGITS}}}(?![0-9a-f])")
_FOLDERS = lazy_pattern(r"""/[^\s/,;:"']*/(?:[a-z]+-)?\Z""")
PARAM, TAG, DESCRIPTION = "the param", "the tag", "the description"
Place = tuple[str, str]
"""One of those three, and a name."""
Chain = tuple[str, ...]
"""The ids that one run or model has had. The first is its id in a copy's source, and the last is that in the copy."""


def ids_in(value: Any) -> set[str]:
    """Without any prefix."""
    return set(_ID.findall(json.dumps(value, ensure_ascii=False)))


def bare(id: str) -> str:
    return id[-_DIGITS:]


def with_ids(text: str, new_ids: Mapping[str, str]) -> str:
    """An id in a path or a URL stays. The rest of that is the old store's, and with a new id it would lead nowhere."""

    def replacement(found: re.Match[str]) -> str:
        if found[0] not in new_ids or _FOLDERS.search(text, max(found.start() - 300, 0), found.start()):
            return found[0]
        return new_ids[found[0]]

    return _ID.sub(replacement, text)


def without_ids(text: str) -> str:
    return _ID.sub("", text)


def texts_of(run: Run) -> dict[Place, str]:
    """Those that may have links. Our own tags keep the source's ids, but for one that stands for a param."""
    texts = {(PARAM, name): value for name, value in run.params.items() if isinstance(value, str)}
    for name, value in run.tags.items():
        if name.startswith(NEW_PARAM_TAG) or not name.startswith(OWN_TAGS):
            texts[TAG, name] = value
    if run.description:
        texts[DESCRIPTION, ""] = run.description
    return texts


def with_texts(run: Run, texts: Mapping[Place, str]) -> Run:
    params = {name: text for (kind, name), text in texts.items() if kind == PARAM}
    tags = {name: text for (kind, name), text in texts.items() if kind == TAG}
    description = texts.get((DESCRIPTION, ""), run.description)
    return run.replace(params=run.params | params, tags=run.tags | tags, description=description)


def relinked(run: Run, new_ids: Mapping[str, str]) -> Run:
    return with_texts(run, {place: with_ids(text, new_ids) for place, text in texts_of(run).items()})


def in_ids_of(source: Run, stored: Run) -> Run:
    """A held run with the source's ids in its links, so that the two can be compared."""
    chains = [chain for run in (source, stored) if run.manifest for chain in run.manifest.links]
    if not chains:
        return stored
    named = ids_in(list(texts_of(source).values()))
    old_ids: dict[str, str] = {}
    for chain in chains:
        old_ids |= dict.fromkeys(chain, next((id for id in chain if id in named), chain[0]))
    return relinked(stored, old_ids)


def present_ids(chains: Iterable[Chain]) -> dict[str, str]:
    """For each id that a run or a model has had, the one by which the copy is to name it."""
    return {id: chain[-1] for chain in chains for id in chain}


class Link(NamedTuple):
    """A run names another run, or a model."""

    source_id: str
    copy_id: str | None
    """What the copy has in its place. None while a param waits for it."""
    place: str = ""


def links_as_written(copy: Manifest, ids: Iterable[str]) -> list[Link]:
    present = present_ids(copy.links)
    return [Link(id, None if id in copy.awaited_ids else present.get(id, id)) for id in ids]


def links_as_stored(source: Run, copy: Manifest, stored_texts: Mapping[Place, str], ids: set[str]) -> list[Link]:
    """A text that no longer has the link is a difference of its own."""
    chains = {id: chain for chain in copy.links for id in chain}
    links = []
    for place, text in texts_of(source).items():
        held = ids_in(stored_texts.get(place))
        for id in sorted(ids & ids_in(text)):
            links += [Link(id, copy_id, " ".join(place).strip()) for copy_id in held.intersection(chains.get(id, [id]))]
    return links


class Links:
    """What has become of a source's runs, and of the entities that others link to, in one destination."""

    def __init__(self) -> None:
        self.arrived: set[str] = set()
        self.is_incomplete = False
        """A whole kind has failed, so anything may still arrive."""
        self._failed: dict[str, str] = {}
        self._ids: dict[str, str] = {}
        self._new_ids: dict[str, str] = {}

    def add(self, old_id: str, new_id: str) -> None:
        self.arrived.add(old_id)
        self._failed.pop(bare(old_id), None)
        self._ids[bare(old_id)] = bare(old_id)
        if old_id != new_id and _ID.fullmatch(bare(new_id)):
            self._ids[bare(old_id)] = self._new_ids[bare(old_id)] = bare(new_id)

    def add_failure(self, old_id: str, name: str) -> None:
        if old_id not in self.arrived:
            self._failed[bare(old_id)] = name

    def awaited_by(self, entity: Entity) -> str | None:
        """The name of something that it links to, and that has failed. Many a link cannot be changed later."""
        if not self._failed:
            return None
        return next((self._failed[id] for id in ids_in(entity.fields) if id in self._failed), None)

    def id_there(self, id: str) -> str | None:
        """None if it has not arrived."""
        return self._ids.get(id)

    def may_still_arrive(self, id: str) -> bool:
        return id not in self._ids and (self.is_incomplete or id in self._failed)

    def changed_among(self, ids: set[str]) -> bool:
        return not ids.isdisjoint(self._new_ids)

    def in_text(self, text: str) -> str:
        return with_ids(text, self._new_ids)

    def applied_to(self, entity: Entity) -> Entity:
        if not self._new_ids:
            return entity
        fields, details = json.loads(self.in_text(json.dumps([entity.fields, entity.details], ensure_ascii=False)))
        return replace(entity, fields=fields, details=details)
