"""An entity's files as the destination is to have them: masked, and with the ids that runs and models have there."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...model import Asset, Content, Entity, as_bytes
from ...privacy import Kind
from ...privacy.files import masked_content
from ...privacy.kinds import kind_of_file


def outgoing_files(entity: Entity, relink: Callable[[str], str], *, masks: bool) -> list[Asset]:
    """Each masks itself when it is fetched."""

    def outgoing(file: Asset) -> Asset:
        def fetch(folder: Path) -> Content:
            text = as_bytes(file.fetch(folder)).decode(errors="surrogateescape")
            return relink(text).encode(errors="surrogateescape")

        def mask(content: Content, folder: Path) -> tuple[Content, bool]:
            # A model is often logged with the config that trained it.
            kind = min(kind_of_file(file.name), Kind.TEXT)
            return masked_content(content, folder, path=file.name, kind=kind, has_columns=kind > Kind.DATA)

        masked = replace(file, mask=mask if masks else None)
        return replace(masked, fetch=fetch, sha256=None) if file.name in entity.linking_files else masked

    return [outgoing(file) for file in entity.files()]
