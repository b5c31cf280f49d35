"""What the user asked for."""

from pydantic import BaseModel, ConfigDict

from ..model import KeyOptions


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    verify: bool = False
    dry_run: bool = False
    project: str | None = None
    from_projects: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    run_ids: tuple[str, ...] = ()
    name: str | None = None
    tags: dict[str, str] = {}
    key_options: KeyOptions = KeyOptions.model_construct()
    new: bool = False
    start_ms: int | None = None
    files: bool = False
    watching: bool = False
    jobs: int | None = 1
    """None picks a number to suit the machine and the work."""
