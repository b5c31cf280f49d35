"""Which files of settings the user has trusted. A file in a project came with a clone, so it may be a stranger's."""

import hashlib
import os
from pathlib import Path

VARIABLE = "TRAINER_SYNC_TRUST"


def user_folder() -> Path:
    """Raises `RuntimeError` in a batch job that has no home."""
    base = os.environ.get("XDG_CONFIG_HOME") or (os.name == "nt" and os.environ.get("APPDATA"))
    return Path(base or Path.home() / ".config", "trainer-sync")


def _record(path: Path) -> Path:
    """A link does not lend its target's trust to another folder."""
    where = os.fsencode(path.absolute().parent.resolve() / path.name)
    return user_folder() / "trusted" / hashlib.sha256(where).hexdigest()


def _digest(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()


def is_trusted(path: Path, content: str) -> bool:
    if os.environ.get(VARIABLE, "").lower() in ("1", "true", "yes"):
        return True
    try:
        return _record(path).read_bytes().partition(b" ")[0] == _digest(content).encode()
    except (OSError, RuntimeError):
        return False


def trust(path: Path, content: str) -> None:
    record = _record(path)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_bytes(b"%b %b\n" % (_digest(content).encode(), os.fsencode(path.absolute())))


def revoke(path: Path) -> None:
    _record(path).unlink(missing_ok=True)
