"""Runs the `console` blocks of the manual, and writes their real output into the pages. Run it with `make docs`.

A page's blocks run in order, in a new folder that has a copy of `examples`. A `toml` or `py` block whose first
line is `# NAME.toml` or `# NAME.py` is saved there under that name.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(console|toml|py)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A terminal has a progress bar in place of these lines, which is gone when the command ends.
PROGRESS = re.compile(
    r"^(\[\d+/\d+\] .*|.* -> .*: [\d,]+ of [\d,]+ \w+|Waiting for .*|Writing to .*|Matplotlib is building .*)\n",
    re.MULTILINE,
)


def pages():
    return [
        page
        for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
        if "```console" in page.read_text("utf-8")
    ]


def _output(command, folder):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TRAINER_SYNC_", "MLFLOW_"))}
    env |= {"COLUMNS": "80", "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1", "XDG_CONFIG_HOME": str(folder / ".config")}
    env |= {"MLFLOW_DISABLE_TELEMETRY": "true", "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    env |= {"TRACKIO_DIR": str(folder / "trackio"), "TZ": "UTC"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["sh", "-c", command], cwd=folder, env=env, encoding="utf-8", **streams)
    # Only the folder's place and the ids that a tracker draws differ from run to run.
    return re.sub(r"\b[0-9a-f]{32}\b", "RUN_ID", PROGRESS.sub("", done.stdout).replace(f"{folder}/", ""))


def refreshed(page):
    """The page's text, with what its commands print today."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for path in shutil.copytree(ROOT / "examples", folder / "examples").rglob("*"):
            os.utime(path, (1.8e9, 1.8e9))  # a clone's file times are arbitrary, and estimates follow them

        def run(block):
            if block[1] != "console":
                if saved := re.match(r"# (\S+\.(?:toml|py))\n", block[2]):
                    (folder / saved[1]).write_text(block[2], "utf-8")
                return block[0]
            commands = re.findall(r"^\$ (.*)", block[2], re.MULTILINE)
            return "```console\n" + "".join(f"$ {line}\n{_output(line, folder)}" for line in commands) + "```"

        return BLOCK.sub(run, page.read_text("utf-8"))


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]) if sys.argv[1:] else pages():
        page.write_text(refreshed(page), "utf-8")
