"""One run on its way to one destination: what `push` and `verify` both start from."""

from collections.abc import Collection
from dataclasses import dataclass

from ..contract import Exporter, Held, Item, Source
from ..model import Run, RunReport
from .catalog import Catalog
from .destination import Destination
from .diff import compare
from .identity import Identity
from .matching import Claim, Match, Matcher
from .options import Options
from .plan import count_points
from .selection import refuse_trainer_keys, select
from .timeline import restore


@dataclass
class Subject:
    """A source run, and where it came from."""

    run: Run
    identity: Identity
    source: Source
    item: Item
    has_siblings: bool = False
    waiting_origins: Collection[str] = ()
    """The origins of this push, until each has had its turn."""


class Transfer:
    """Fills in `entry` as it goes, so that an interrupted command can say how far it got."""

    def __init__(
        self, subject: Subject, destination: Destination, exporter: Exporter, options: Options, entry: RunReport
    ) -> None:
        self.subject, self.destination, self.exporter = subject, destination, exporter
        self.options, self.entry = options, entry
        self.project = exporter.project(options.project, subject.run.project)
        refuse_trainer_keys(subject.run, options.key_options)
        self.run = select(subject.run, options.key_options).but(project=self.project)
        """The run under the key options."""
        entry.points, entry.notes = count_points(self.run, exporter.limits), list(self.run.notes)

    def read(self, held: Held) -> Run:
        if held.id in self.destination.planned:
            # A lone run is not kept in memory: the only other source that can match it has the same history.
            return self.destination.planned[held.id] or self.run
        return restore(self.exporter.read(held.id), keep_score_points=True)

    def original(self, catalog: Catalog) -> Held | None:
        """The run that the source is a copy of, if the destination is where it came from."""
        held = catalog.original(self.subject.identity.fingerprint)
        if held is None or held.name == self.run.name:
            return held
        # People choose their own W&B ids, so the same id under another name may be another run.
        diff = compare(self.subject.run, self.read(held))
        return held if not diff.conflicts and (diff.agreed or diff.equal) else None

    def match(self, catalog: Catalog) -> Match:
        subject, options = self.subject, self.options
        return Matcher(
            subject.run,
            subject.identity,
            options.key_options,
            self.read,
            self.destination.claims,
            subject.waiting_origins,
            new=options.new,
            trust_manifests=not options.verify,
        ).match(catalog)

    def claim(self, run_id: str) -> None:
        identity = self.subject.identity
        self.destination.claims.setdefault(run_id, Claim(self.subject.item.label, identity.history, identity.ending))

    def report_run(self, run_id: str) -> None:
        self.entry.run_id, self.entry.url = run_id, self.exporter.url(self.project, run_id)
