"""After a `push`, `remove` or `--replace` without `--force`, all that existed before still exists somewhere.

The exception is what a newer version of the source has replaced. What exists is marked, and the marks are looked for
in the stores' own files. Nothing here asks the ledger.
"""

import random
import shutil
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import pytest

import trainer_sync
from integration_tests.planted.marks import marks_below
from integration_tests.planted.processes import Command
from integration_tests.planted.store import write
from integration_tests.planted.trials import (
    DESTINATIONS,
    IS_EXHAUSTIVE,
    OPTIONS,
    SEED,
    SOURCES,
    Trial,
    assert_none,
    in_pairs,
    kinds,
    plants_of,
    some,
    taken_by,
    unknown_first,
)
from tests.support import notes, outcomes
from trainer_sync import UsageError, registry
from trainer_sync.model import Fate

pytestmark = pytest.mark.slow

KINDS = kinds(DESTINATIONS)
COMMANDS = ("push", "replace", "remove")


class Scene(Trial):
    """A source, and a destination with our copy of its run beside somebody else's run."""

    def __init__(self, request, kind, *description, source_kind=None):
        super().__init__(request, kind, *description)
        source_kind = source_kind or self.random.choice(["trainer", "mlflow-folder"])
        self.note(f"from {source_kind}")
        self.source, self.destination = self.store(source_kind, "source"), self.store(kind, "destination")
        self.run = self.source.log_run("first")
        self._neighbour = self.destination.log_run("neighbour")
        self.project = {} if kind.startswith("mlflow") else {"project": "huggingface"}
        assert self.command("push", {"all": True})().ok
        [self.copy] = self.copies()
        self._replaced = set()
        self.outcomes = Counter()
        self._ever = self.everywhere()

    def copies(self):
        return self.destination.run_ids() - {self._neighbour}

    def command(self, name, options, source=None):
        arguments = source or self.source.spec, self.destination.spec
        if name == "remove":
            return partial(trainer_sync.remove, *arguments, **self.project, **taken_by("remove", options))
        return partial(trainer_sync.push, *arguments, **self.project, **options, replace=name == "replace")

    def everywhere(self):
        return self.source.contents() | self.destination.contents() | marks_below("elsewhere")

    def change(self, action, *arguments):
        """What a person overwrites or deletes is not our loss."""
        action(*arguments)
        self._ever = self.everywhere()

    def renew_source(self):
        self.note("the source is newer")
        before = self.source.contents()
        self.change(self.source.train_on, self.run)
        self.change(self.source.rewrite, self.run)
        self._replaced |= before - self.source.contents()

    def damage_source(self, loss=None):
        loss = loss or self.random.choice(self.source.losses())
        self.note(f"the source: {loss}")
        self.change(getattr(self.source, loss), self.run)

    def losses(self):
        lost = self._ever - self._replaced - self.everywhere()
        self._ever = self.everywhere()
        return [self.complaint(f"lost {self.marks.explain(lost)}")] if lost else []

    def losses_by(self, name, options):
        self.note(name, options)
        with suppress(UsageError):
            self.outcomes.update(entry.outcome for entry in self.command(name, options)().runs)
        return self.losses()


def with_each_plant(request, kind, plants):
    """One plant a trial, since one that keeps the copy would save the others too."""
    for plant in plants:
        scene = Scene(request, kind, plant)
        scene.change(scene.destination.plant, plant, scene.copy)
        if scene.random.random() < 0.5:
            scene.renew_source()
            yield from scene.losses_by("push", {"all": True})
        for name in scene.random.sample(["replace", "remove"], 2):
            yield from scene.losses_by(name, {})
        assert scene.outcomes.keys() & {"kept", "replaced", "removed", "failed"}, scene.complaint(scene.outcomes)


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_that_nobody_has_touched_is_extended_replaced_and_removed(request, kind):
    for source_kind in ("trainer", "mlflow-folder"):
        scene = Scene(request, kind, source_kind=source_kind)
        scene.renew_source()
        for name, outcome in zip(COMMANDS, ("extended", "replaced", "removed"), strict=True):
            assert scene.source.contents() <= scene.destination.contents() or name == "push"
            report = scene.command(name, {"all": name == "push"})()
            assert outcomes(report) == [outcome], notes(report)
            assert scene.losses() == []
        assert scene.copies() == set()


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_is_planted_in_a_copy_survives(request, kind):
    assert_none(with_each_plant(request, kind, plants_of(kind)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_property_fails_for_a_destination_that_calls_what_people_added_copied(request, monkeypatch, kind):
    """To list nothing would not do, since what is not listed is not deleted."""
    with closing(registry.open_exporter(Trial(request, kind).store(kind, "destination").spec)) as exporter:
        backend = type(exporter)
    listed = backend.other_entries

    def all_copied(self, run_id):
        return [replace(entry, fate=Fate.COPIED) for entry in listed(self, run_id)]

    monkeypatch.setattr(backend, "other_entries", all_copied)
    assert any(with_each_plant(request, kind, unknown_first(kind)))


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_what_the_source_has_lost_stays_in_the_copy(request, kind):
    complaints = []
    damages = [(source, loss) for source in ("trainer", "mlflow-folder") for loss in SOURCES[source].losses()]
    for source_kind, loss in some(damages, 3, kind):
        scene = Scene(request, kind, source_kind=source_kind)
        scene.damage_source(loss)
        if scene.random.random() < 0.5:
            scene.change(scene.source.train_on, scene.run)
        for name in scene.random.sample(COMMANDS, 3):
            complaints += scene.losses_by(name, {"all": scene.random.random() < 0.7})
    assert_none(complaints)


def test_later_text_does_not_replace_text_that_the_source_has_lost(request):
    scene = Scene(request, "parquet", source_kind="trainer")
    scene.damage_source("lose_text")
    scene.change(scene.source.train_on, scene.run)
    assert scene.losses_by("push", {}) == []
    assert scene.outcomes == {"extended": 1}


def disturbed_scene(request, kind, number):
    """The source has lost something, the copy has got something, or neither."""
    scene = Scene(request, kind, number)
    if number % 3 == 0:
        scene.damage_source()
    elif number % 3 == 1:
        plant = scene.random.choice(scene.destination.plants())
        scene.note(plant)
        scene.change(scene.destination.plant, plant, scene.copy)
    return scene


def test_no_pair_of_options_loses_anything(request):
    """Three pairs share a scene, and `remove` comes last, so that each pair meets a copy."""
    pairs = in_pairs(OPTIONS)
    random.Random(SEED).shuffle(pairs)
    destinations = [kind for kind in DESTINATIONS if kind != "mlflow-server"]
    complaints, seen = [], Counter()
    for number, start in enumerate(range(0, len(pairs), 3)):
        scene = disturbed_scene(request, destinations[number % len(destinations)], number)
        for options in pairs[start : start + 3]:
            for name in scene.random.sample(["push", "replace"], 2):
                complaints += scene.losses_by(name, options)
        for options in pairs[start : start + 3]:
            complaints += scene.losses_by("remove", options)
        seen += scene.outcomes
    assert_none(complaints)
    assert min(seen["kept"], seen["replaced"], seen["removed"]) >= 5, seen


def killed_ever_later(scene, command):
    """Yields after each kill, until the command gets through. Then its report is `scene.report`."""
    moment = scene.random.randint(1, 3)
    while (process := Command(command, moment)).has_stopped():
        process.kill()
        scene.note(f"killed at write {moment}")
        yield
        moment += scene.random.randint(1 + moment // 2, 2 + moment)
    scene.report = process.report


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_killed_commands_lose_nothing_and_the_same_command_finishes(request, kind):
    scene = Scene(request, kind)
    scene.renew_source()
    for name in COMMANDS:
        scene.note(name)
        had = scene.destination.contents() & scene.source.contents()
        for _ in killed_ever_later(scene, scene.command(name, {"all": True})):
            assert scene.losses() == []
            assert name == "remove" or had <= scene.destination.contents(), scene.complaint("no whole copy")
        assert scene.report.ok, scene.complaint([notes(scene.report), scene.report.runs[0].error])
        assert scene.losses() == []
        if name == "remove":
            assert (scene.copies(), scene.source.contents() & scene.destination.contents()) == (set(), set())
        else:
            assert len(scene.copies()) == 1, scene.complaint("not one copy")
            assert scene.marks.explain(scene.source.contents() - scene.destination.contents()) == []


_writes = {}
"""About how many writes a command makes to a kind of destination."""


def moments(request, kind, name, count):
    """Seeded, and spread over all of the command's writes."""
    if (kind, name) not in _writes:
        scene = Scene(request, kind, "counting", source_kind="trainer")
        process = Command(scene.command(name, {"all": True}))
        process.result()
        _writes[kind, name] = process.writes
    writes = _writes[kind, name]
    if IS_EXHAUSTIVE:
        return range(1, writes + 1)
    draw = random.Random(f"{SEED} {request.node.name}")
    return [1 + int(writes * (number + draw.random()) / count) for number in range(count)]


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_what_the_source_loses_after_a_replace_was_killed_stays_in_a_copy(request, kind):
    complaints = []
    for moment in moments(request, kind, "replace", 2):
        scene = Scene(request, kind, f"killed at write {moment}", source_kind="trainer")
        process = Command(scene.command("replace", {"all": True}), moment)
        if process.has_stopped():
            process.kill()
        scene.damage_source()
        for name in ("replace", "remove"):
            complaints += scene.losses_by(name, {"all": True})
    assert_none(complaints)


def overlapping(first, moment, second):
    """Both reports, where the second command begins while the first stands still before a write."""
    paused = Command(first, moment)
    if not paused.has_stopped():
        return paused.report, second()
    other = Command(second)
    other.give_time()
    paused.go_on()
    return paused.result(), other.result()


@pytest.mark.parametrize("name", ["replace", "remove"])
@pytest.mark.parametrize("kind", DESTINATIONS)
def test_what_a_second_writer_pushes_meanwhile_is_not_removed(request, kind, name):
    """It has the same job, trained further, on a machine that is gone afterwards."""
    for moment in moments(request, kind, name, 2):
        scene = Scene(request, kind, f"paused at write {moment}", source_kind="trainer")
        further = scene.store("trainer", "further")
        shutil.copytree(scene.source.folder, further.folder, dirs_exist_ok=True)
        further.train_on(scene.run)
        options = {"all": True}
        _, pushed = overlapping(scene.command(name, options), moment, scene.command("push", options, further.spec))
        assert pushed.ok, scene.complaint(pushed.runs[0].error)
        lost = further.contents() - scene.everywhere()
        assert (scene.marks.explain(lost), scene.losses()) == ([], []), scene.complaint(outcomes(pushed))


@pytest.mark.parametrize("kind", ["tensorboard", "parquet", "trackio", "wandb-folder"])
def test_a_file_that_is_added_during_a_removal_survives_where_runs_are_deleted_piece_by_piece(request, kind):
    for moment in moments(request, kind, "remove", 3):
        scene = Scene(request, kind, f"paused at write {moment}", source_kind="trainer")
        file = scene.destination.files_folder(scene.copy) / "late.txt"
        process = Command(scene.command("remove", {}), moment)
        if process.has_stopped():
            write(file, "written meanwhile")
            process.go_on()
            process.result()
            assert file.exists(), scene.complaint("the file is gone")


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_two_replacements_at_once_leave_one_whole_copy(request, kind):
    for moment in moments(request, kind, "replace", 2):
        scene = Scene(request, kind, f"paused at write {moment}", source_kind="trainer")
        command = scene.command("replace", {"all": True})
        reports = overlapping(command, moment, command)
        said = scene.complaint([(outcomes(report), notes(report)) for report in reports])
        assert (len(scene.copies()), [report.ok for report in reports]) == (1, [True, True]), said
        assert scene.marks.explain(scene.source.contents() - scene.destination.contents()) == [], said
