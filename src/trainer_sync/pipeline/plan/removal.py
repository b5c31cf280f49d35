"""What a copy holds that no push could make again. Such a copy is kept. No I/O."""

from ...contract import Limits
from ...model import History, Note, canonical, digest
from ..assemble import SourceRun
from ..match import Match
from ..match.params import compare_params
from ..notes import warning
from .labels import was_written
from .params import stored_params


def _points(history: History, name: str) -> set[tuple[int, int]]:
    steps, values = history.curve(name)
    return set(zip(steps.tolist(), canonical(values).tolist(), strict=True))


def surplus(source: SourceRun, match: Match, limits: Limits, files: list[str], assets: list[str]) -> list[Note]:
    """`files` and `assets` are those of the copy that the source does not have."""
    assert match.held and match.held.manifest and match.stored
    manifest, stored, diff = match.held.manifest, match.stored, match.diff
    run = source.under(manifest.options)
    lacking, changed = compare_params(stored.params, stored_params(run, limits)[0] | run.params)
    tags = {name: value for name, value in stored.tags.items() if not name.startswith("trainer-sync.")}
    description = stored.description not in (
        None,
        "",
        run.description,
        (run.description or "")[: limits.max_tag_length],
    )
    # A curve with a hole or with doubled points differs too, but has nothing to lose.
    own = {name for name in diff.ahead | diff.conflicts if _points(stored.history, name) - _points(run.history, name)}
    found = {
        "later points": [name for name in diff.ahead if name in own],
        "other values": [name for name in diff.conflicts if name in own],
        "an earlier ending": [f"at step {step}" for step in sorted(set(diff.old_ending))],
        "params": [*lacking, *(name for name in changed if name not in manifest.kept_params)],
        "tags": [
            name
            for name, value in tags.items()
            if run.tags.get(name) != value and not was_written(manifest, name, value)
        ],
        "a description": [stored.description] * description,
        "lists or text": ["as logged"]
        * bool(manifest.texts and not source.whole.texts and manifest.texts != digest([])),
        "files": files,
        "assets": assets,
    }
    return [note for what, names in found.items() for note in warning("surplus", what=what, names=names)]
