"""The Space or server that a live run would go to. Only Trackio's local files are written, so a push says so."""

import os
import re
from pathlib import Path

from ...contract import Note, Run
from ...toolkit import quoted
from .folder import default_root


def stays_local(run: Run, project: str, root: Path) -> list[Note]:
    """As in Trackio, the argument comes before the variable, and a Space before a server."""
    argument = run.params.get("trackio_space_id") if run.trainer else None
    argument = None if argument == "None" else argument  # a tracker that keeps params as text
    if space := argument or os.environ.get("TRACKIO_SPACE_ID"):
        setting = "trackio_space_id" if argument else "TRACKIO_SPACE_ID"
        folder = "" if root == default_root() else f"TRACKIO_DIR={quoted(str(root))} "
        way = f"{folder}trackio sync --project {quoted(project)} --space-id {quoted(str(space))}"
        text = f"stays on this machine, although {setting} names the Space {space}. To send it there: {way}"
        return Note.warning("stays_local", text)
    if server := os.environ.get("TRACKIO_SERVER_URL"):
        shown = re.sub("//.*@", "//", re.split("[?#]", server)[0])  # without its login, and the query's write token
        return Note.warning(
            "stays_local",
            f"stays on this machine, although TRACKIO_SERVER_URL names {shown}. "
            "To have it there, push on that server's machine, with its TRACKIO_DIR",
        )
    return []
