"""One run and one destination, and the steps that the commands share: retrying, locking, matching and writing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial

from ...contract import Exporter, Held, Retracts, Wanted
from ...errors import OutdatedError, PermanentError, TemporaryError, unless_temporary
from ...model import EXPERIMENTS, Asset, Attempt, Fate, Note, Run
from ...model.ledger import DIFFERENT
from ...options import Options
from ...privacy import scrub
from ...toolkit.lacking import as_runs
from ...toolkit.waiting import waiting
from ..apply import TableRefused, apply
from ..assemble import SourceRun
from ..discover import Task
from ..match import Match, Matcher, Owner
from ..match.catalog import Catalog
from ..match.matcher import refuse_changed_source
from ..notes import from_plugin, remark, warning
from ..plan import Completion, Plan, Removal
from ..plan.points import after_write
from ..read import restore
from ..read.contents import Contents
from ..read.copy import CopyContents
from ..read.links import Place, in_ids_of, texts_of
from ..report import Result
from ..retry import attempts, retry
from .contents import moves, run_contents
from .destination import Destination
from .load import Context


@dataclass
class Transfer:
    """One source run on its way to one destination: the argument of every command."""

    run: SourceRun
    destination: Destination
    context: Context
    result: Result
    """It is filled in as the work goes on, in case of an interruption."""
    project: str | None
    kinds: frozenset[str]
    """The kinds of assets to carry."""
    given_tags: frozenset[str]
    ignored: set[str] = field(default_factory=set)
    """Held runs that are no match, since they are on their way out."""
    replaces: tuple[str | None, Held] | None = None
    """The project and the copy that a fresh one is to replace."""
    held: Held | None = None
    """Our copy of the run, once it is found or made."""
    writes: list[Plan] = field(default_factory=list)
    """A plan for each attempt that has begun to write."""
    held_back: list[Asset] = field(default_factory=list)
    """What those plans had, and has turned out to have a secret."""
    stamped_run: SourceRun | None = None
    """The run as it was read after its task's stamp was taken, if it is that task's only one."""
    settled_ids: dict[str, str | None] = field(default_factory=dict)
    """As in `Linking`. They are known only when a run is pushed for its links, after all others."""
    stored_texts: dict[str, dict[Place, str]] = field(default_factory=dict)
    """Of each held run that has been read, with the destination's ids in them."""
    may_be_fragment: bool = False
    is_attempting: bool = False
    is_read_as_remembered: bool = False
    is_table_refused: bool = False
    """The copy cannot keep abandoned points, so none may be taken back in place."""

    @classmethod
    def of(cls, run: SourceRun, destination: Destination, context: Context, result: Result) -> "Transfer":
        exporter = destination.exporter
        options = context.options
        project = project_for(destination, options, run.whole.project)
        transfer = cls(run, destination, context, result, project, run.task.kinds, frozenset(options.tags))
        if former := destination.former_project(run.task):
            reason = f"the other copies of its project are in {former}"
            transfer.project = _named_unless_held(transfer, former, reason, f"--project {former} --replace moves it")
        if not run.whole.project and (named := exporter.live_project(run.whole)):
            live = project_for(destination, options, named)
            reason = f"its arguments name the project {live}"
            way_out = f"--project {live} --replace moves it"
            transfer.project = _named_unless_held(transfer, live, reason, way_out)
        if owners := _ask(destination, options, partial(exporter.owners_project, run.whole, transfer.project)):
            way_out = "to move it, remove that copy and push again"
            transfer.project = _named_unless_held(transfer, owners, f"it is meant for {owners}", way_out)
        result.project = transfer.project if exporter.limits.projects else None
        if context.verb in ("push", "callback"):
            refuse_changed_source(run)
            result.notes += from_plugin(exporter.notes_on(run.whole, transfer.project))
        return transfer

    @property
    def exporter(self) -> Exporter:
        return self.destination.exporter

    @property
    def options(self) -> Options:
        return self.context.options

    @property
    def catalog(self) -> Catalog:
        return self.destination.catalog(self.project)

    def in_project(self, project: str | None) -> "Transfer":
        return replace(self, project=project, ignored=set())

    def add_tags(self, tags: dict[str, str]) -> None:
        """Gives the run further tags, as if its source had them."""
        whole = self.run.whole.replace(tags=self.run.whole.tags | tags)
        chosen = self.run.chosen.replace(tags=self.run.chosen.tags | tags)
        self.run = replace(self.run, whole=whole, chosen=chosen)


def project_for(destination: Destination, options: Options, inherited: str | None) -> str | None:
    return _ask(destination, options, partial(destination.exporter.project, options.project or None, inherited))


def listed_project(task: Task, destination: Destination, options: Options) -> str | None:
    """Where the task's runs go, as far as that can be told without reading them."""
    return destination.former_project(task) or project_for(destination, options, task.item.project)


def _ask(destination: Destination, options: Options, ask: Callable[[], str | None]) -> str | None:
    """The exporter may have to ask its server, as for the name that goes with an id."""
    exporter = destination.exporter
    down = destination.down
    try:
        return retry(ask, exporter.location, options.timeout, down.is_set())
    except TemporaryError:
        down.set()
        raise


def _named_unless_held(transfer: Transfer, named: str | None, reason: str, way_out: str) -> str | None:
    """The `named` project, unless the run has a copy only in the usual one, where it then stays."""
    usual = transfer.project
    manifest = transfer.run.manifest
    chosen = transfer.destination.projects
    if named == usual:
        return usual
    key = (manifest.origin, manifest.fingerprint, named)
    if key not in chosen:
        chosen[key] = usual if _has_copy_in(transfer, usual) and not _has_copy_in(transfer, named) else named
    if chosen[key] == usual and transfer.context.verb in ("push", "callback"):
        transfer.result.notes += Note.remark(
            "project_kept",
            f"{reason}, but it already has a copy in {usual}, and stays there; {way_out}",
        )
    return chosen[key]


def _has_copy_in(transfer: Transfer, project: str | None) -> bool:
    there = replace(transfer.in_project(project), result=replace(transfer.result, notes=[]))
    if not there.catalog.candidates(there.run):
        return False
    match = find_match(there)
    return bool(match.copy or (match.held and is_from_its_folder(there, match.held)))


@contextmanager
def retrying(transfer: Transfer) -> Iterator[Iterator[AbstractContextManager[None]]]:
    """Gives the attempts at a block. Inside another such block there is one, since the outer block is repeated."""
    if transfer.is_attempting:
        yield iter([nullcontext()])
        return
    result = transfer.result
    down = transfer.destination.down

    def arrived() -> int:
        return max((result.points - work.points for work in transfer.writes), default=0)

    transfer.is_attempting = True
    try:
        with waiting(result.destination):
            yield attempts(result.destination, transfer.options.timeout, down.is_set(), arrived)
    except TemporaryError:
        down.set()
        raise
    finally:
        transfer.is_attempting = False
    down.clear()


def wanted(transfer: Transfer, candidates: list[Held] | None = None) -> Wanted:
    manifest = transfer.run.manifest
    catalog = transfer.catalog
    candidates = catalog.candidates(transfer.run) if candidates is None else candidates
    made = [held for held in candidates if catalog.run_id(held)]
    return Wanted(project=transfer.project, fingerprint=manifest.fingerprint, key=manifest.key, candidates=made)


def _is_likely(transfer: Transfer, held: Held) -> bool:
    """The runs of a sweep with one seed are all candidates, and looking each up for each would be quadratic."""
    return held.manifest is not None and (held.manifest.writing or is_from_its_folder(transfer, held))


def is_from_its_folder(transfer: Transfer, held: Held) -> bool:
    ours = transfer.run.manifest
    theirs = held.manifest
    origins = (ours.origin, *ours.former_origins, *transfer.run.earlier_origins)
    return theirs is not None and (theirs.origin in origins or ours.origin in theirs.former_origins)


@contextmanager
def locked(transfer: Transfer) -> Iterator[None]:
    """Keep other writers from the run, and look up what they have done to it since the listing."""
    destination = transfer.destination
    all_of_them = wanted(transfer)
    likely = replace(all_of_them, candidates=[held for held in all_of_them.candidates if _is_likely(transfer, held)])
    destination.check()
    if transfer.options.dry_run:
        destination.look_up(likely)
        yield
        return
    with destination.locked(all_of_them):
        destination.refresh(likely)
        yield


def _matcher(transfer: Transfer, *, by_content: bool) -> Matcher:
    context = transfer.context
    return Matcher(
        catalog=transfer.catalog,
        owners=transfer.destination.owners,
        read=partial(_stored, transfer),
        load=context.reload,
        folders=context.items.by_origin,
        new=transfer.options.new,
        trust_manifests=not by_content,
        ignored=transfer.ignored,
        have_other_files=partial(_have_other_files, transfer) if transfer.kinds else None,
        read_table=partial(_abandoned, transfer),
        improves=context.verb in ("push", "callback") and isinstance(transfer.exporter, Retracts),
        sees_every_folder=transfer.options.takes_every_run,
        fingerprints=context.items.fingerprints,
    )


def find_match(transfer: Transfer, *, by_content: bool = False) -> Match:
    """Matches the run. Without `by_content`, a manifest may prove what its run holds, and no history is read."""
    matcher = _matcher(transfer, by_content=by_content or transfer.options.reread)
    try:
        match = matcher.match(transfer.run)
    except Exception:
        # Another writer may have removed a candidate since the listing, and then it cannot be read.
        listed = wanted(transfer)
        if not transfer.destination.look_up(listed) or all(transfer.catalog.get(held.id) for held in listed.candidates):
            raise
        match = matcher.match(transfer.run)
    if transfer.options.reread and not by_content and match.kind == "diverged" and match.diff.conflicts:
        by_manifest = _matcher(transfer, by_content=False).match(transfer.run)
        if by_manifest.copy:  # so it is the copy that has changed
            edit = warning("copy_edited", step=min(match.diff.conflicts.values()))
            match = replace(by_manifest, notes=by_manifest.notes + edit)
    if match.outdated_from is None:
        return match
    assert match.held and match.stored
    in_copy = [match.stored, *as_runs(_abandoned(transfer, match.held))]
    before = transfer.run
    transfer.run = transfer.run.abandoning(match.outdated_from, in_copy)
    if len(transfer.run.whole.history) == len(before.whole.history):
        raise PermanentError(f"{before.whole.name} differs from its copy at step {match.outdated_from:,}.")
    transfer.result.notes += remark("outdated_attempt", step=match.outdated_from)
    return find_match(transfer, by_content=by_content)


def superseded_copies(transfer: Transfer, *states: str) -> list[Held]:
    """The run's old copies whose `Manifest.superseded` is one of the states."""
    return [
        held
        for held in transfer.catalog.candidates(transfer.run)
        if held.manifest and held.manifest.superseded in states and is_from_its_folder(transfer, held)
    ]


def match_superseded(transfer: Transfer, held: Held) -> Match:
    """The source beside an old copy that has made way for a fresh one."""
    return _matcher(transfer, by_content=True).superseded(transfer.run, held)


def _abandoned(transfer: Transfer, held: Held) -> Iterable[Attempt]:
    if not (held.manifest and held.manifest.has_abandoned and transfer.catalog.run_id(held)):
        return ()
    try:
        return CopyContents(transfer.exporter, held.id).abandoned[1].values()
    except Exception as error:
        unless_temporary(error, transfer.exporter.location)
        return ()


def _have_other_files(transfer: Transfer, one: SourceRun, other: SourceRun) -> bool:
    from ..ledger.sides import source_ledger

    limits = transfer.exporter.limits
    kinds = transfer.kinds
    ours, theirs = (
        source_ledger(run.chosen, contents_of(replace(transfer, run=run), kinds), limits) for run in (one, other)
    )
    return any(entry.kind in kinds and entry.cause == DIFFERENT for entry in ours.minus(theirs))


def find_present_match(transfer: Transfer, *, by_content: bool = False) -> Match:
    """`find_match` under the lock. It also looks up a copy from elsewhere, which `locked` has not."""
    seen: set[str] = set()
    while True:
        match = find_match(transfer, by_content=by_content)
        held = match.copy
        if not held or held.id in seen or _is_likely(transfer, held) or held.id in transfer.catalog.planned:
            return match
        seen.add(held.id)
        transfer.destination.look_up(wanted(transfer, [held]))
        if transfer.catalog.get(held.id) == held:
            return match


def _stored(transfer: Transfer, held: Held) -> Run:
    """A held run, with the source's ids in its links. In a dry run it has what the plans so far would have added."""
    catalog = transfer.catalog
    stored = Run(name=held.name)
    if catalog.run_id(held):
        stored = restore(transfer.exporter.read(held.id), keep_score_points=True)
        transfer.stored_texts[held.id] = texts_of(stored)
        stored = in_ids_of(transfer.run.whole, stored)
    for task, position in catalog.planned.get(held.id, ()):
        if source := transfer.context.reload_run(task, position):
            stored = after_write(stored, source.chosen, transfer.exporter.limits)
    return stored


def contents_of(transfer: Transfer, kinds: frozenset[str], *, with_project: bool = False) -> Contents:
    """The source run's files and assets of these kinds, and what else it holds. What moves as an entity is left out.

    `with_project` keeps the asset with its project's tags, which the copies of earlier releases have.
    """
    contents = run_contents(transfer.run, transfer.context, kinds)
    task = transfer.run.task
    context = transfer.context
    if not task.source or context.verb == "remove":
        return contents

    @cache
    def goes_apart(kind: str) -> bool:
        if kind == EXPERIMENTS and with_project:
            return False
        return moves(kind, context.sources[task.source], transfer.exporter, context.options, task.kinds)

    contents.assets = [asset for asset in contents.assets if not (asset.part_of and goes_apart(asset.part_of))]
    contents.others = [
        entry for entry in contents.others if entry.fate is Fate.NOT_CHECKED or not goes_apart(entry.kind)
    ]
    return contents


def write(transfer: Transfer, work: Plan | Completion | Removal, *, is_first_run: bool = False) -> Held:
    """Apply a plan, under the run's lock, and tell the observer how it goes."""
    destination = transfer.destination
    creating = ExitStack()
    report: Callable[[str, int, int], None] | None = None
    if isinstance(work, Plan) and transfer.writes and work is transfer.writes[-1]:
        report = partial(_report_progress, transfer, work)

    def progress(run_id: str, sent: int, copied: int) -> None:
        creating.close()
        if report:
            report(run_id, sent, copied)
        destination.check_leases()

    if introduction := destination.introduction(transfer.project):
        transfer.context.observer.about_to_write(scrub(introduction))
    try:
        with creating:
            # A first run may make the project and the store, which not every store lets two writers do at once.
            if is_first_run:
                creating.enter_context(destination.locks.lock("project"))
            destination.check_leases()
            done = apply(work, transfer.exporter, progress)
    except BaseException as error:
        if isinstance(error, OutdatedError) and report:  # nothing of it was sent
            transfer.writes.pop()
        transfer.is_table_refused |= isinstance(error, TableRefused)
        transfer.exporter.close()
        raise
    transfer.context.has_written = True
    transfer.result.notes += done.notes
    transfer.held_back += done.held_back
    if done.error:
        transfer.catalog.add(done.held)
        raise done.error
    return done.held


def _report_progress(transfer: Transfer, work: Plan, run_id: str, sent: int, copied: int) -> None:
    result = transfer.result
    total = transfer.writes[0].points
    result.run_id = run_id
    result.sent = total - work.points + sent
    if transfer.context.stopping.is_set():
        raise KeyboardInterrupt
    if copied:
        transfer.context.observer.copying(result, copied, work.bytes)
    else:
        transfer.context.observer.sending(result, result.sent, total)


def record_match(transfer: Transfer, held: Held, *, owned: bool) -> None:
    """Report the held run as this one's. If it is `owned`, no other run of this command may take it."""
    result = transfer.result
    if owned:
        transfer.held = held
        transfer.destination.owners.setdefault(held.id, Owner.of(transfer.run))
    result.run_id = transfer.catalog.run_id(held)
    result.digests |= held.manifest.digests if held.manifest else {}
    result.url = result.run_id and transfer.exporter.url(transfer.project, result.run_id)
    if held.manifest and held.manifest.origin == transfer.run.manifest.origin and held.name != result.name:
        # An earlier run of a folder is called after its checkpoint only to tell it from the present one.
        has_its_name = transfer.context.verb not in ("verify", "remove") and not transfer.run.whole.is_abandoned
        names_runs = transfer.options.name or has_its_name
        if scrub(held.name) == result.name:
            result.notes += warning("in_clear", names=["the run's name"])
        else:
            result.notes += remark("name_kept", bool(names_runs), wanted=result.name)
        result.name = held.name
