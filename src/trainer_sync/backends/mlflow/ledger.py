"""How a store accounts for what no push carries: the interface, and the entries that all three kinds of store make."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from ...errors import brief
from ...model import CHILD_RUNS, UNKNOWN, Entry, Fate
from ...privacy import scrub
from .extras import DATASET_LINKS, LOGGED_MODELS, NO_PLACE

if TYPE_CHECKING:
    from .store import Experiment, Header

NOT_CARRIED = "no push carries them"


class Ledger(Protocol):
    """Goes through all that a store has, and lists what neither `Store` nor `Extras` gives."""

    def in_run(self, run: "Header") -> Iterable[Entry]:
        """What the run's own rows, folder or fields hold."""

    def referring_to(self, run: "Header") -> Iterable[Entry]:
        """Whatever names the run, from anywhere in the store and as it is now: also models, traces and versions."""

    def in_store(
        self, experiments: Sequence["Experiment"], claimed: Collection[str], *, whole_store: bool
    ) -> Iterable[Entry]:
        """What these experiments hold apart from their runs, and with `whole_store` also what is of no experiment."""


def child_run(run_id: str, name: str) -> Entry:
    return Entry(CHILD_RUNS, name or run_id, "it is nested under this run", key=run_id)


def model_link(model_id: str) -> Entry:
    """For a run that has used the model, made it, or logged a point for it."""
    return Entry(LOGGED_MODELS, f"the link to the model {model_id}", NO_PLACE, key=model_id)


def dataset_link(metric: str) -> Entry:
    return Entry(DATASET_LINKS, metric, "a copied point does not say which dataset it was measured on")


def unknown(name: str, count: int = 1) -> Entry:
    return Entry(UNKNOWN, name, "trainer-sync does not know what it holds", count)


def not_listed(kind: str, name: str, error: Exception) -> Entry:
    return Entry(kind, name, f"the listing failed: {scrub(brief(error))}", fate=Fate.NOT_CHECKED)


def not_text(kind: str, name: str, stored: bytes) -> list[Entry]:
    """An entry for a param or tag that is not UTF-8, since reading it replaces the bytes that are no text."""
    try:
        stored.decode()
    except UnicodeDecodeError:
        return [Entry(kind, name, "its value is damaged, or is not UTF-8")]
    return []
