"""Real jobs that were killed and resumed, as `data/make_attempts.py` left them after each attempt."""

import json
import lzma
import shutil
import tarfile
from pathlib import Path

DATA = Path(__file__).parent / "data" / "attempts"


class Scenario:
    def __init__(self, name, folder):
        truth = json.loads(lzma.decompress((DATA / f"{name}.json.xz").read_bytes()))
        self.name, self.folder = name, Path(folder)
        self.sources = truth["sources"]
        self.snapshots = truth["snapshots"]
        """By number, for each job: its true `curves`, its `abandoned` points, and the last `saved` step."""

    def advance_to(self, number):
        """Make the folder the job's working directory as it was then, with its files' times."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for child in self.folder.iterdir():
            if child.is_dir():
                shutil.rmtree(child)
            else:
                child.unlink()
        with tarfile.open(DATA / f"{self.name}.tar.xz") as archive:
            prefix = f"{number}/"
            members = [it.replace(name=it.name.removeprefix(prefix)) for it in archive if it.name.startswith(prefix)]
            archive.extractall(self.folder, members, filter="data")
        return self.snapshots[str(number)]
