"""`--to wandb` while W&B is set to be offline."""

from ....model import Note, quoted
from .. import layout
from ..login import Settings
from .exporter import OfflineExporter


class OfflineModeExporter(OfflineExporter):
    def __init__(self, settings: Settings, entity: str | None, project: str | None) -> None:
        super().__init__(settings.root, entity or settings.entity, project)
        self._settings = settings

    def _takes_entity(self, entity: str | None) -> bool:
        """As online, no entity means the default one."""
        return (self._entity or "").lower() == (entity or "").lower()

    def project(self, chosen: str | None, inherited: str | None) -> str:
        return layout.project_name(chosen, self._project, inherited, self._settings.project)

    def introduction(self, project: str | None) -> str:
        return f"{self.location}, and not the W&B service, because of {self._settings.mode_origin}"

    @property
    def note(self) -> Note:  # type: ignore[override]
        if (note := super().note).kind != "not_uploaded":
            return note
        to = f"wandb:{self._entity}/" if self._entity else "wandb"
        return Note.of(
            "not_uploaded",
            "warning",
            f"nothing is uploaded yet, because of {self._settings.mode_origin}{self._other_entities()}; "
            f"to upload: WANDB_MODE=online trainer-sync push {quoted(self.location)} --to {quoted(to)}",
        )
