"""Compares the CPU time of each kind of push with that of an earlier commit. Exits with 1 if one misses its target."""

import argparse
import compileall
import contextlib
import io
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import QUIET, make_run, make_tree
from integration_tests import servers
from integration_tests.wandb_standin import StandIn
from trainer_sync.contract import Asset
from trainer_sync.testing.assets import attach, png

ROOT = Path(__file__).resolve().parent.parent
MOST = 1.1
MOST_WITH_FILES = 1.25
"""Files are searched for secrets."""
SPEEDUPS = {("db6df40", "1,000 runs of 200 rows to MLflow SQLite"): 1.8}
"""By commit and push, how many times as fast it must be."""
LOCAL = {
    "TensorBoard": "tensorboard:out",
    "Parquet": "parquet:out",
    "Trackio": "trackio:./out",
    "offline W&B": "wandb-offline:out",
    "MLflow SQLite": "mlflow:sqlite:///out.db",
    "an MLflow folder": "mlflow:out",
}


class Sizes(NamedTuple):
    rows: int
    runs: int
    files: int
    images: int
    repeats: int


FULL = Sizes(rows=100_000, runs=1000, files=300, images=2000, repeats=7)
QUICK = Sizes(rows=10_000, runs=150, files=100, images=400, repeats=3)


class Push(NamedTuple):
    title: str
    source: str
    to: str
    flags: tuple[str, ...] = ()
    is_repeated: bool = False
    """The destination has the same push already."""


def check_out(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "src", "pyproject.toml"], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(2)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return installed(folder)


def copy_working_tree(folder):
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    return installed(folder)


def installed(folder):
    """A folder for PYTHONPATH, compiled, and with its own entry points. Both sides share the dependencies."""
    groups = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = []
    for group, points in groups.items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    metadata = folder / "src/trainer_sync-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: trainer-sync\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    compileall.compile_dir(folder / "src", quiet=1)
    return folder / "src"


def cpu_seconds(code, source, to, *flags, folder, expected="created"):
    """With one worker, since the time of a pool's processes is not reported to their parent."""
    command = [sys.executable, "-P", "-m", "trainer_sync", "push", source, "--to", to, "--jobs=1", "-q", *flags]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert result.returncode == 0 and f" {expected}." in result.stdout, result.stdout + result.stderr
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Side:
    """One version of the code. It always works in one folder, since MLflow records where a store's files lie."""

    def __init__(self, code):
        self.code, self._work = code, code.with_name("work")
        self._empty, self._prepared = code.with_name("empty"), code.with_name("prepared")
        self._work.mkdir()
        # Making MLflow's schema takes seconds, which would hide those of the push.
        cpu_seconds(code, Path("row").resolve(), LOCAL["MLflow SQLite"], "--project=other", folder=self._work)
        self._work.rename(self._empty)
        self._projects = 0

    def _reset(self, state):
        shutil.rmtree(self._work, ignore_errors=True)
        shutil.copytree(state, self._work)

    def prepare(self, push):
        self._reset(self._empty)
        if push.is_repeated:
            cpu_seconds(self.code, push.source, push.to, *push.flags, folder=self._work)
        shutil.rmtree(self._prepared, ignore_errors=True)
        self._work.rename(self._prepared)

    def measure(self, push):
        self._reset(self._prepared)
        flags = push.flags
        if push.to not in LOCAL.values():  # a server keeps what it got
            self._projects += 1
            flags += (f"--project={self.code.parent.name}{self._projects}",)
        expected = "unchanged" if push.is_repeated else "created"
        return cpu_seconds(self.code, push.source, push.to, *flags, folder=self._work, expected=expected)


def first_and_repeated(what, source, destinations, *flags):
    for name in destinations:
        yield Push(f"{what} to {name}", str(source), LOCAL[name], flags)
        yield Push("the same push again", str(source), LOCAL[name], flags, is_repeated=True)


def small(sizes, earlier, services):
    run = make_run("small", 100).resolve()
    for name, to in (LOCAL | services).items():
        yield Push(f"100 rows to {name}", str(run), to)
    yield Push("100 rows to TensorBoard again", str(run), LOCAL["TensorBoard"], is_repeated=True)


def long(sizes, earlier, services):
    run, shorter = make_run("long", sizes.rows).resolve(), make_run("shorter", sizes.rows // 20).resolve()
    for name, to in (LOCAL | services).items():
        if name in services or name == "an MLflow folder":  # these take ten times as long a row
            yield Push(f"{sizes.rows // 20:,} rows to {name}", str(shorter), to)
        else:
            yield Push(f"{sizes.rows:,} rows to {name}", str(run), to)


def many(sizes, earlier, services):
    make_tree("many", sizes.runs, 200)
    what = f"{sizes.runs:,} runs of 200 rows"
    yield from first_and_repeated(what, Path("many").resolve(), ["TensorBoard", "MLflow SQLite"])


def migration(sizes, earlier, services):
    make_tree("migrated", sizes.runs // 5, 200)
    source = f"mlflow:sqlite:///{Path('migrated.db').resolve()}"
    cpu_seconds(earlier, "migrated", source, folder=".")
    # No kinds, in the one spelling that the release knows too.
    yield from first_and_repeated(f"{sizes.runs // 5} runs from MLflow SQLite", source, ["Parquet"], "--carry=")


def files(sizes, earlier, services):
    run = make_run("files", 100).resolve()
    for number in range(sizes.files):
        (run / f"predictions-{number}.txt").write_text(f"answer {number} is as good as any other\n" * 1000)
    yield from first_and_repeated(f"`--files`, {sizes.files} text files", run, ["MLflow SQLite"], "--files")


def images(sizes, earlier, services):
    cpu_seconds(earlier, make_run("images", 1000), "parquet:pictures", folder=".")
    [described] = Path("pictures/_runs").glob("*.json")
    image = {"kind": "images", "name": "samples", "details": {"format": "png"}}
    assets = [
        Asset.of(png(0) + os.urandom(50_000), **image, step=at // 4, position=at % 4) for at in range(sizes.images)
    ]
    attach(Path("pictures/_files", described.stem), assets)
    source = f"parquet:{Path('pictures').resolve()}"
    yield from first_and_repeated(f"`--all`, {sizes.images:,} images", source, ["TensorBoard"], "--all")


KINDS = {kind.__name__: kind for kind in (small, long, many, migration, files, images)}


def medians(push, sides, repeats):
    """The sides take turns to go first, since the machine's speed drifts."""
    seconds = {side: [] for side in sides}
    for side in sides:
        side.prepare(push)
    for repeat in range(repeats):
        for side in reversed(sides) if repeat % 2 else sides:
            seconds[side].append(side.measure(push))
    return [statistics.median(seconds[side]) for side in sides]


def most_ratio(push, commit):
    if speedup := SPEEDUPS.get((commit, push.title)):
        return 1 / speedup
    copies_files = not push.is_repeated and ("--files" in push.flags or "--all" in push.flags)
    return MOST_WITH_FILES if copies_files else MOST


def start_services(stack, quick):
    standin = stack.enter_context(StandIn())
    standin.quota = 10**6
    os.environ.update(WANDB_BASE_URL=standin.url, WANDB_API_KEY="0" * 40)
    services = {"the W&B stand-in": "wandb"}
    if not quick:
        Path("server").mkdir()
        services["an MLflow server"] = f"mlflow:{stack.enter_context(servers.mlflow_server(Path('server').resolve()))}"
    return services


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.release", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("kinds", nargs="*", help=f"any of: {', '.join(KINDS)}; default: all")
    parser.add_argument("--quick", action="store_true", help="smaller pushes, 3 of each, and no MLflow server")
    parser.add_argument("--repeats", type=int, help="how often each side makes each push; default: 7")
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.kinds if name not in KINDS]:
        parser.error(f"unknown kind: {unknown[0]}")
    sizes = QUICK if arguments.quick else FULL

    os.environ.update(QUIET, MLFLOW_ALLOW_FILE_STORE="true")
    misses = 0
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.chdir(folder))
        make_run("row", 1)
        sides = [Side(check_out(arguments.commit, folder / "earlier")), Side(copy_working_tree(folder / "now"))]
        services = start_services(stack, arguments.quick)
        print(f"| Push | {arguments.commit} | Now | Ratio | At most |\n| --- | --- | --- | --- | --- |")
        for name in arguments.kinds or KINDS:
            for push in KINDS[name](sizes, sides[0].code, services):
                earlier, now = medians(push, sides, arguments.repeats or sizes.repeats)
                most = most_ratio(push, arguments.commit)
                is_met = now / earlier <= most
                misses += not is_met
                cells = f"{push.title} | {earlier:.2f} s | {now:.2f} s | {now / earlier:.2f}"
                print(f"| {cells} | {most:.2f}, {'met' if is_met else '**missed**'} |", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
