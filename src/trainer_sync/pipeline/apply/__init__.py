"""Stage 6: carries out a plan, in the order that makes a kill at any moment harmless. Nothing else writes."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...contract import Exporter, Held
from ...errors import PermanentError
from ...model import TEXTS, Note, counted, listed, texts_file
from ...privacy import masked_copy
from ..notes import remark, warning
from ..plan import Plan
from .uploads import Uploads


class Applied(NamedTuple):
    held: Held
    notes: list[Note]
    error: PermanentError | None
    """The run is whole but for some files or assets."""


def apply(
    plan: Plan, exporter: Exporter, download: Callable[[str, Path], Path], progress: Callable[[str, int, int], None]
) -> Applied:
    """The run's lock is held. `progress` hears the run's id and the points and bytes so far, and may raise to stop."""
    if plan.held:
        exporter.update(run_id := plan.held.id, plan.run, plan.manifest)
    else:
        run_id = exporter.create(plan.run, plan.manifest)
    progress(run_id, sent := 0, 0)
    for part in plan.new.chunks(exporter.limits.batch_points):
        exporter.append(run_id, part)
        progress(run_id, sent := sent + part.points, 0)
    exporter.confirm(run_id, plan.new)

    secrets, size = dict[str, int](), 0

    def fetch(path: str, folder: Path) -> Path:
        local, secrets[path] = masked_copy(path, download(path, folder), folder)
        return local

    def copied(more: int) -> None:
        nonlocal size
        progress(run_id, sent, size := size + more)

    uploads, lacking, manifest = Uploads(exporter, run_id, copied), plan.lacking, plan.final_manifest
    for path, length in lacking.files.items():
        uploads.send_file(path, partial(fetch, path), length)
    if lacking.texts:
        uploads.send_file(TEXTS, lambda _: texts_file(plan.run.texts))
    if lacking.assets:
        uploads.send_assets(lacking.assets, index := dict(lacking.index))
        manifest = manifest.but(assets=dict(Counter(entry.kind for entry in index.values())))
    uploads.confirm()
    refused = uploads.refused
    notes = warning("masked_files", names=[path for path, count in secrets.items() if count and path not in refused])
    notes += remark("assets_plain", uploads.plain.total(), counts=dict(+uploads.plain))
    notes += remark("assets_altered", uploads.altered.total(), counts=dict(+uploads.altered))
    # A tracker's file store often needs other credentials, and the curves should not wait for those.
    if cause := refused.pop(TEXTS, None):
        manifest = manifest.but(texts=plan.manifest.texts)
        notes += warning("texts_refused", cause=cause)
    copied(0)
    exporter.update(run_id, plan.run.but(params={}), manifest)
    only_files = refused.keys() <= lacking.files.keys()
    error = PermanentError(
        f"All arrived but {counted(len(refused), 'file' if only_files else 'asset')}: {listed(refused)}. "
        f"{next(iter(refused.values()), '')}" + " If the name is the cause, rename the file in the source." * only_files
    )
    return Applied(Held(run_id, (plan.held or plan.run).name, manifest), notes, error if refused else None)
