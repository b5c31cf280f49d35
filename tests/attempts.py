"""Real jobs that were killed and resumed, as `data/make_attempts.py` left them after each attempt."""

import csv
import json
import lzma
import math
import shutil
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from trainer_sync import registry

DATA = Path(__file__).parent / "data" / "attempts"
TABLE = "trainer-sync/abandoned.csv"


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


def assert_true_curves(seen, truth, *, exact_until):
    """A later value may be as a console or an event file has rounded it. Only the epoch may repeat at a step."""
    assert seen.keys() == truth.keys()
    for name, points in truth.items():
        found = [(step, float(value)) for step, value in seen[name]]
        if name == "train/epoch":
            found = list(dict(reversed(found)).items())[::-1]
        assert [step for step, _ in found] == [step for step, _ in points], name
        for (step, value), (_, true) in zip(found, points, strict=True):
            assert math.isclose(value, true, rel_tol=1e-15 if step <= exact_until else 1e-3), (name, step)


def abandoned_in(to, entry):
    """The points in the table of a report's run, by metric."""
    with (
        closing(registry.open_exporter(to) if isinstance(to, str) else to()) as exporter,
        TemporaryDirectory() as folder,
    ):
        list(exporter.find(entry.project))
        if TABLE not in exporter.files(entry.run_id):
            return {}
        rows = list(csv.DictReader(exporter.download(entry.run_id, TABLE, Path(folder)).read_text().splitlines()))
    points = {}
    for row in rows:
        points.setdefault(row["metric"], []).append((int(row["step"]), float(row["value"])))
    return points
