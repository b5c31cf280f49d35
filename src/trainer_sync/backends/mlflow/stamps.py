"""What shows that an MLflow run, with its files and models, is as it was."""

import time
from collections.abc import Iterator, Mapping

from ...contract import SourceStamp
from ...model import sha256
from .artifacts import FolderArtifacts
from .assets import table_tag
from .assets.base import StoredRun
from .experiment_extras import RunExtras
from .store import Artifacts, Header, Store

_SETTLED_SECONDS = 30 * 86_400
"""How long a server's run must have been quiet to get a stamp.

A server's listing has only each metric's last point, and so misses one that is added at an earlier step.
"""


def _state_of_files(artifacts: Artifacts) -> object | None:
    return artifacts.stamp() if isinstance(artifacts, FolderArtifacts) else sorted(artifacts.sizes().items())


def _table_hashes(run: StoredRun) -> Iterator[str]:
    """`log_table` writes its file anew, perhaps at the same size."""
    return (sha256(run.read(path)) for path in table_tag.logged(run.tags) if path in run.files)


def run_stamp(
    store: Store, header: Header, extras: RunExtras, family: object, *, has_assets: bool
) -> SourceStamp | None:
    """None where a change could go unseen. `family` is plain data about the run's parent and children."""
    if header.status == "RUNNING" or header.problem:
        return None
    active_ms = max(header.start_ms or 0, header.end_ms or 0, header.last_point_ms)
    if store.kind == "server" and time.time() - active_ms / 1000 < _SETTLED_SECONDS:
        return None
    labels = [header.name, header.status, header.start_ms, header.end_ms, header.artifact_uri]
    state = [labels, sorted(header.tags.items()), header.fields, family, extras, store.stamp(header)]
    unsure: Mapping[str, int] = {}
    if has_assets:
        run = StoredRun(store, header)
        if isinstance(run.artifacts, FolderArtifacts):
            state.append(run.artifacts.stamp())
        else:
            unsure = run.files
            state += [sorted(run.files.items()), list(_table_hashes(run))]
        state += [_state_of_files(store.extras.model_files(model)) for model in extras.models]
    return None if None in state else SourceStamp(state, unsure)
