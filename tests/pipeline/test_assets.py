"""`--all`, `--carry` and `verify --all`, against a destination that has a native form for some kinds."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import trainer_sync
from tests.support import cli, describe_as, notes, outcomes, rows, save
from trainer_sync import UsageError
from trainer_sync.contract import Asset, Limits, ShowsAssets
from trainer_sync.testing import ExporterConformance, MemoryExporter, MemoryTracker
from trainer_sync.testing.assets import attach, every_kind, png
from trainer_sync.toolkit import as_bytes


class Gallery(ShowsAssets, MemoryExporter):
    """It draws images, under names without `+` or `~`, and shows text in capitals."""

    limits = Limits(files=True, refused_files="config.yaml")
    download = MemoryExporter.download

    def shelf(self, run_id):
        return vars(self.tracker.runs[run_id]).setdefault("shelf", [])

    def fit(self, asset, content):
        if asset.kind == "text":
            return asset, as_bytes(content).upper()
        name = asset.name.replace("+", "_").replace("~", "_")
        return (replace(asset, name=name), content) if asset.kind == "images" else None

    def add(self, run_id, assets):
        for asset, content in assets:
            position = sum(other.identity[:3] == asset.identity[:3] for other in self.shelf(run_id))
            shown = Asset.of(as_bytes(content), kind=asset.kind, name=asset.name, step=asset.step, position=position)
            self.shelf(run_id).append(shown)

    def assets(self, run_id):
        return self.shelf(run_id)


class TestGallery(ExporterConformance):
    @pytest.fixture
    def destination(self):
        tracker = MemoryTracker()
        return lambda: Gallery(tracker)


@pytest.fixture
def source():
    trainer_sync.push(save("out", rows(3)), "parquet:source", tags={"team": "a"})
    [described] = Path("source/_runs").iterdir()
    describe_as(described, description="A note.")
    attach(files := Path("source/_files", described.stem), every_kind(2))
    (files / "config.yaml").write_text("seed: 1")
    (files / "model.bin").write_bytes(b"\0abc")
    return files


@pytest.fixture
def tracker():
    return MemoryTracker()


def run(verb, tracker, **options):
    return getattr(trainer_sync, verb)("parquet:source", lambda: Gallery(tracker), **options or {"all": True})


def only(tracker):
    [held] = tracker.runs.values()
    return held


def test_what_has_no_native_form_or_a_taken_name_is_a_plain_file_inside_the_run(source, tracker):
    said = notes(run("push", tracker))
    assert "cannot show them: artifacts (2), audio (2), console (1), files (1), histograms (2), images (2)," in said
    assert "shown in a simpler form, and kept exactly in trainer-sync/assets/: text (2)" in said
    assert [asset.name for asset in only(tracker).shelf if asset.step == 1].count("a_b") == 1
    assert not any(".." in path for path in only(tracker).files)
    assert only(tracker).files["model.bin"] == b"\0abc"
    [verdict] = run("verify", tracker).verdicts
    assert (verdict.source, verdict.runs, verdict.missing) == ("parquet:source", 1, {})


def test_carry_takes_some_kinds_and_counts_the_rest(source, tracker):
    [entry] = run("push", tracker, carry="images, tables").runs
    assert {kind: size["count"] for kind, size in entry.assets.items()} == {"images": 10, "tables": 2}
    assert (
        "not carried: artifacts (2), audio (2), console (1), files (2), histograms (2), system (1), text (4), video (2)"
        in entry.notes
    )
    assert outcomes(run("verify", tracker, carry=["images", "tables"])) == ["identical"]
    assert run("verify", tracker).verdicts[0].missing["audio"] == 2
    with pytest.raises(UsageError, match="--carry does not take 'pictures'"):
        run("push", tracker, carry="pictures")


def test_a_dry_run_gives_the_counts_and_bytes_of_the_push(source, tracker):
    [predicted] = run("push", tracker, all=True, dry_run=True).runs
    assert not tracker.runs
    assert predicted.assets["images"] == {"count": 10, "bytes": 10 * len(png(1))}
    assert predicted.assets == run("push", tracker).runs[0].assets


def plain(held, kind):
    return next(path for path in held.files if f"/{kind}/" in path)


@pytest.mark.parametrize(
    ("damage", "missing", "said"),
    [
        (lambda held: held.shelf.pop(0), "images", "images: 1 missing: ../../up at step 1"),
        (
            lambda held: held.shelf.__setitem__(0, replace(held.shelf[0], fetch=lambda _: png(0))),
            "images",
            "images: 1 with other content",
        ),
        (lambda held: held.shelf.pop(), "text", "text: 1 missing: report at step 2"),
        (lambda held: held.files.update({"model.bin": b"\0abd"}), "files", "files: 1 with other content: model.bin"),
        (lambda held: held.files.update({plain(held, "tables"): b"{}"}), "tables", "tables: 1 with other content"),
        (lambda held: held.files.pop(plain(held, "audio")), "audio", "audio: 1 missing: speech at step 1"),
        (lambda held: held.run.tags.pop("team"), "tags", "edited it in the copy: team"),
        (lambda held: setattr(held.run, "description", None), "description", "edited it in the copy: A note."),
        (lambda held: setattr(held.run, "status", "failed"), "status", "status: 1 different"),
    ],
)
def test_verify_names_what_is_lost_or_says_that_it_did_not_look(source, tracker, damage, missing, said):
    run("push", tracker)
    damage(only(tracker))
    report = run("verify", tracker)
    assert (outcomes(report), report.verdicts[0].missing) == (["different"], {missing: 1})
    assert said in notes(report)
    plain_report = run("verify", tracker, all=False)
    is_an_edit = missing in ("tags", "description")
    assert (plain_report.ok, plain_report.verdicts[0].missing) == (is_an_edit, {missing: 1})
    numbers = run("verify", tracker, all=False, carry="none")
    assert (numbers.ok, numbers.verdicts) == (missing != "status", [])
    assert "not compared: files, images" in notes(numbers)


def test_a_push_sends_a_deleted_file_again(source, tracker):
    run("push", tracker)
    del only(tracker).files[plain(only(tracker), "audio")]
    assert run("push", tracker).runs[0].assets.keys() == {"audio"}
    assert outcomes(run("verify", tracker)) == ["identical"]


def test_only_a_forced_replace_mends_a_file_that_was_overwritten(source):
    trainer_sync.push("parquet:source", "parquet:copy", all=True)
    image = next(Path("copy").rglob("*.png"))
    image.write_bytes(image.read_bytes()[::-1])
    assert outcomes(trainer_sync.verify("parquet:source", "parquet:copy", all=True)) == ["different"]
    assert outcomes(trainer_sync.push("parquet:source", "parquet:copy", replace=True)) == ["kept"]
    assert outcomes(trainer_sync.push("parquet:source", "parquet:copy", replace=True, force=True)) == ["replaced"]
    assert outcomes(trainer_sync.verify("parquet:source", "parquet:copy", all=True)) == ["identical"]


def test_a_damaged_asset_fails_by_name_and_the_rest_arrives(source, tracker):
    [clip] = [asset for asset in every_kind(1) if asset.kind == "audio"]
    (source / "trainer-sync/assets" / clip.version).write_bytes(b"cut")
    assert "All arrived but 1 asset: speech at step 1. It is gone, or has changed" in run("push", tracker).runs[0].error
    report = run("verify", tracker)
    assert report.verdicts[0].missing == {"audio": 1}
    assert "audio: 1 missing: speech at step 1" in notes(report)


@pytest.mark.parametrize(
    ("lost", "kind", "said"),
    [
        ("points/*/*", "points", "so points are missing"),
        ("_files/*/trainer-sync/assets.jsonl", "files", "is gone or cut short: it lists 0 of the run's"),
        ("_runs/*", "runs", "1 run without a file in _runs/ left out"),
    ],
)
def test_an_archive_that_has_lost_a_file_is_never_called_copied(source, lost, kind, said):
    trainer_sync.push("parquet:source", "parquet:damaged", all=True)
    [file] = Path("damaged").glob(lost)
    trainer_sync.push(save("other", rows(3, seed=1)), "parquet:damaged")
    file.unlink()
    trainer_sync.push("parquet:damaged", "parquet:copy", all=True)
    report = trainer_sync.verify("parquet:damaged", "parquet:copy", all=True)
    assert (report.ok, report.verdicts[0].missing[kind]) == (False, 1)
    assert said in notes(report)


def test_a_secret_in_a_console_is_masked(source, tracker):
    attach(source, [Asset.of(b"login hf_" + b"Ab1" * 12 + b"\n", kind="console", name="stdout")])
    run("push", tracker)
    assert b"Ab1" not in only(tracker).files[plain(only(tracker), "console")]
    assert outcomes(run("verify", tracker)) == ["identical"]


def test_what_a_destination_without_files_cannot_hold_is_missing(source, tracker):
    report = trainer_sync.push("parquet:source", tracker.exporter, all=True)
    assert "since this destination holds no files" in notes(report)
    assert trainer_sync.verify("parquet:source", tracker.exporter, all=True).verdicts[0].missing["images"] == 10


def test_the_command_ends_with_a_verdict_for_the_source(source):
    both = cli("push", "parquet:source", "--to", "parquet:copy", "--to", "parquet:other", "--all", "--dry-run").stdout
    assert (both.count("images      10"), "For parquet:other" in both) == (2, True)
    cli("push", "parquet:source", "--to", "parquet:copy", "--all")
    whole = cli("verify", "parquet:source", "--to", "parquet:copy", "--all")
    assert whole.stdout.endswith("Everything in the 1 run of parquet:source is in parquet:copy.\n")
    shutil.rmtree("copy/_files")
    lost = cli("verify", "parquet:source", "--to", "parquet:copy", "--all")
    assert (lost.returncode, "Keep parquet:source" in lost.stdout, "histograms  2" in lost.stdout) == (1, True, True)
    assert "not carried: artifacts (2)" in cli("push", "parquet:copy", "--to", "parquet:third", "--carry=none").stdout
