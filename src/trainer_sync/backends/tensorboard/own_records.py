"""Recognises the records that `encoding` makes."""

from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorboard.compat.proto.event_pb2 import Event

from .encoding import ASSET_MARK, ERASER_MARK, EXACT_FIELD, RESERVED_TAGS, exact_head

_PLUGIN_TAGS = ("_hparams_/session_start_info", "custom_scalars__config__")


class OwnRecords:
    """Tells our records from those of others. It must be given the records of one copy in their order."""

    def __init__(self) -> None:
        self._heads: dict[int, tuple[int, bytes]] = {}
        """By the length of a record of scalars: where its exact values are announced, and with which bytes."""
        self._start: float | None = None

    def has(self, record: bytes) -> bool:
        if seen := self._heads.get(len(record)):
            offset, head = seen
            if record.startswith(head, offset):
                return True
        if record.endswith((ASSET_MARK, ERASER_MARK)):
            return True
        try:
            event = Event.FromString(record)
        except DecodeError:
            return False
        if unknown := [field.field_number for field in UnknownFieldSet(event)]:  # type: ignore[attr-defined]
            count = len(event.summary.value)
            head = exact_head(count)
            offset = len(record) - 8 * count - len(head)
            if unknown != [EXACT_FIELD] or not record.startswith(head, offset):
                return False
            self._heads[len(record)] = offset, head
            return True
        if event.file_version:
            if self._start is None:
                self._start = event.wall_time
            return True
        return len(event.summary.value) == 1 and self._is_label(event)

    def _is_label(self, event: Any) -> bool:
        """Params, notes and tags are written at the run's start, like the record that opens each file."""
        tag = event.summary.value[0].tag
        if tag == "_hparams_/session_end_info" or tag.endswith("/captions/text_summary"):
            return True
        return tag in (*_PLUGIN_TAGS, *RESERVED_TAGS) and not event.step and event.wall_time == self._start
