"""The hashes that a run's description records of its parts and its own fields, and the damage that they show.

`stored` is always such a description. Earlier releases recorded no hashes, and only the names of the parts.
"""

from typing import Any, NamedTuple

from ...model import Entry, Note, Run, digest, listed, sha256
from ...model.ledger import CHANGED
from ...model.run import EARLIER_PARAM_TAG
from ...model.written import DESCRIPTION, NAME, PARENT, Written
from ...storage import Place
from ...toolkit import description

_HASHED_BY_NAME = {"params": "written_params", "tags": "written_labels"}
"""The fields of which the manifest has a hash for each name, and its key for those hashes."""
_SET_BY_EVERY_WRITE = ("status", "end_ms")


def content_of(file: Place) -> bytes:
    with file.open() as stream:
        return stream.read()


def _changed(kind: str, text: str, *, of: str) -> Note:
    """The note on content that is still in the run, although it fails its hash."""
    return Note.of(kind, "warning", text, entry=Entry(of, text, CHANGED))


# Parts


class RecordedPart(NamedTuple):
    size: int
    hash: str

    def describes(self, part: Place) -> bool:
        """This reads the whole part."""
        return part_hash(content_of(part)) == self.hash


def part_hash(content: bytes) -> str:
    return sha256(content)[:24]


def recorded_parts(stored: dict[str, Any]) -> dict[str, RecordedPart]:
    columns = (stored.get(key, ()) for key in ("parts", "part_sizes", "part_hashes"))
    return {name: RecordedPart(size, hashed) for name, size, hashed in zip(*columns, strict=False)}


def part_losses(stored: dict[str, Any], parts: dict[str, Place], folder: str) -> list[Note]:
    """A note for each part that is gone, has changed or was added. `folder` is where they lie in the archive."""
    notes = []
    for name in stored.get("parts", ()):
        if name not in parts:
            text = f"the archive has lost {folder}/{name}, so points are missing"
            notes += Note.loss("part_lost", text, of="points")
    recorded = recorded_parts(stored)
    manifest = description.manifest_in(stored)
    if recorded and manifest and manifest.writing:
        del recorded[max(recorded)]  # that write may have replaced it by a longer one
    elif recorded:
        for name in sorted(parts.keys() - recorded.keys()):
            text = f"{folder}/{name} was not written by a push; move it out of the archive"
            notes.append(_changed("part_changed", text, of="points"))
    for name, record in recorded.items():
        if name in parts and not record.describes(parts[name]):
            text = (
                f"{folder}/{name} has changed since it was written, so its points may be wrong; restore it, "
                "or move it out of the archive to save the rest of the run"
            )
            notes.append(_changed("part_changed", text, of="points"))
    return notes


# Fields


def field_hashes(stored: dict[str, Any]) -> dict[str, str]:
    return {name: digest(stored.get(name)) for name in description.RUN_FIELDS}


def _edited_fields(stored: dict[str, Any]) -> dict[str, str]:
    """The fields that fail their hash, each with the hash that it was written with."""
    now = field_hashes(stored)
    return {name: hashed for name, hashed in stored.get("field_hashes", {}).items() if now.get(name) != hashed}


class _Damage(NamedTuple):
    """How a description's params or tags differ from what pushes wrote."""

    changed: list[str]
    """Their names. One that was added counts too."""
    lost: int

    @property
    def is_none(self) -> bool:
        return not (self.changed or self.lost)


def _damage(stored: dict[str, Any], field: str) -> _Damage:
    written = Written((stored.get("manifest") or {}).get(_HASHED_BY_NAME[field]))
    values = stored.get(field) or {}
    changed = [name for name in values if not (_has_no_hash(name) or written.has(name, values[name]))]
    present = sum(map(written.knows, (*values, NAME, DESCRIPTION, PARENT)))
    return _Damage(changed, len(written) - present)


def _has_no_hash(name: str) -> bool:
    """Whether this is a tag that keeps earlier values, which only the hash of all tags covers."""
    return name.startswith(EARLIER_PARAM_TAG)


def hashes_after_update(before: dict[str, Any], after: dict[str, Any]) -> dict[str, str]:
    """The `field_hashes` of an updated description. A damaged field keeps its old hash until a write has mended it."""
    hashes = field_hashes(after)
    for field, old_hash in _edited_fields(before).items():
        is_mended = field in _HASHED_BY_NAME and _damage(after, field).is_none and not _damage(before, field).is_none
        if not (is_mended or field in _SET_BY_EVERY_WRITE):
            hashes[field] = old_hash
    return hashes


def field_losses(stored: dict[str, Any], file: str) -> list[Note]:
    """Notes on the fields that fail their hash. `file` is where the description lies in the archive."""
    notes = []
    for field in _edited_fields(stored):
        text = f"`{field}` in {file} has changed since it was written"
        if field in _HASHED_BY_NAME:
            notes += _losses_by_name(_damage(stored, field), field, file) or Note.loss("edited", text, of=field)
        elif field == "description":
            notes += Note.loss("edited", f"{text}, and is not copied", of=field)
        else:
            notes.append(_changed("edited", f"{text}; if it is right, delete its `field_hashes` entry", of="labels"))
    return notes


def _losses_by_name(damage: _Damage, field: str, file: str) -> list[Note]:
    text = f"{file} has {field} that have changed since they were written, and are not copied: {listed(damage.changed)}"
    notes = Note.loss("edited", text, len(damage.changed), of=field)
    return notes + Note.loss("edited", f"{file} has lost {damage.lost:,} of its {field}", damage.lost, of=field)


def without_changed_fields(run: Run, stored: dict[str, Any]) -> Run:
    """The run with only those params and tags, and only such a description, as a hash vouches for."""
    edited = _edited_fields(stored)
    for field in edited.keys() & _HASHED_BY_NAME.keys():
        changed = _damage(stored, field).changed
        values = stored.get(field, {})
        run = run.replace(
            **{field: {name: values[name] for name in values if not (name in changed or _has_no_hash(name))}}
        )
    return run.replace(description=None) if "description" in edited else run
