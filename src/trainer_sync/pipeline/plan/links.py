"""Puts the destination's ids into the links of a write. The rest of a plan knows only the source's."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from ...contract import Limits
from ...model import Run
from ..notes import remark, warning
from ..read.links import PARAM, Chain, Place, ids_in, present_ids, relinked, texts_of, with_ids, with_texts
from .fitting import fitted_run
from .write import Plan


class Linking(NamedTuple):
    named: Collection[str]
    """The runs and models that the source run names."""
    settled: Mapping[str, str | None]
    """Their ids in the destination, as far as those are known yet. None for one that this push does not bring."""
    stored_texts: Mapping[Place, str] | None
    """The copy's, if it has been read."""


def with_links(work: Plan, source: Run, linking: Linking, limits: Limits) -> Plan:
    before = work.held.manifest if work.held else None
    chains = _chains(before.links if before else (), source, linking)
    if not chains:
        return work
    present = present_ids(chains)
    run = relinked(work.run, present)
    awaited = set[str]()
    if not limits.changes_params:
        unknown = {id for id in linking.named if id not in linking.settled and present[id] == id}
        run, awaited = _without_params_naming(run, unknown)
    if before and linking.stored_texts is None:
        awaited.update(before.awaited_ids)
    work = replace(work, run=run, manifest=work.manifest.replace(links=chains, awaited_ids=tuple(sorted(awaited))))
    if before and (before.links, before.awaited_ids) != (chains, work.manifest.awaited_ids):
        work = replace(work, writes=True)
    outdated = _outdated(fitted_run(source, limits), linking.stored_texts or {}, present)
    return _with_rewritten(work, outdated, limits)


def _chains(before: tuple[Chain, ...], source: Run, linking: Linking) -> tuple[Chain, ...]:
    """A source that is itself a copy hands on the earlier ids, so that its original still finds its links."""
    source_chains = source.manifest.links if source.manifest else ()
    inherited = {id: chain for chain in source_chains for id in chain}
    chains = list(before)
    for id in sorted(set(linking.named) - present_ids(before).keys()):
        earlier = [other for other in dict.fromkeys(inherited.get(id, ())) if other != id]
        chains.append((id, *earlier, id) if earlier else (id,))
    for at, chain in enumerate(chains):
        new_id = next(filter(None, map(linking.settled.get, chain)), chain[-1])
        if new_id != chain[-1]:
            chains[at] = (*chain, new_id)
    return tuple(chains)


def _without_params_naming(run: Run, unknown: set[str]) -> tuple[Run, set[str]]:
    """A param can be written only once, so it waits until the ids in it are known."""
    params = {}
    awaited = set()
    for name, value in run.params.items():
        if ids := unknown & ids_in(value):
            awaited |= ids
        else:
            params[name] = value
    return run.replace(params=params), awaited


def _outdated(source: Run, stored_texts: Mapping[Place, str], present: Mapping[str, str]) -> dict[Place, str]:
    """The copy's texts that are the source's but for an id which no longer holds, as they should be."""
    outdated = {}
    for place, text in texts_of(source).items():
        held = stored_texts.get(place, "")
        goal = with_ids(text, present)
        if held != goal and with_ids(held, present) == goal:
            outdated[place] = goal
    return outdated


def _with_rewritten(work: Plan, outdated: dict[Place, str], limits: Limits) -> Plan:
    stuck = [] if limits.changes_params else [name for kind, name in outdated if kind == PARAM]
    rewritten = {place: text for place, text in outdated.items() if not (stuck and place[0] == PARAM)}
    work = replace(work, notes=work.notes + warning("stale_links", names=stuck))
    if not rewritten:
        return work
    notes = work.notes + remark("relinked")
    return replace(work, run=with_texts(work.run, rewritten), outcome="extended", writes=True, notes=notes)
