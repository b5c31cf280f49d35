"""The promises, as tests that any exporter can be put through."""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import pytest

from .. import registry
from ..api import push, remove, verify
from ..contract import Exporter, Follows, History, ListsCopies, Removes, Retracts, ShowsAssets, TemporaryError
from ..model import ASSETS, Report
from .assets import every_kind
from .bench import Bench, Killed, content_of, expected, interrupt, points_of, rows_up_to
from .polls import Polls


def _outcomes(report: Report) -> list[tuple[str, str | None]]:
    return [(entry.outcome, entry.error) for entry in report.runs]


def _assert_whole(source: str, to: str | Callable[[], Exporter]) -> None:
    report = verify(source, to, all=True)
    assert _outcomes(report) == [("identical", None)], report.runs[0].notes


class ExporterConformance:
    """Subclass it as `TestSomething`, and define a fixture `destination`.

    The fixture gives a new, empty destination for each test: a string as for `--to`, or a function that makes an
    `Exporter`.
    """

    @pytest.fixture
    def bench(self, destination: str | Callable[[], Exporter], tmp_path: Path) -> Bench:
        return Bench(destination, tmp_path / "conformance-source" / "output")

    def test_exact_every_number_arrives_at_its_step(self, bench: Bench) -> None:
        values = [0.1 + 0.2, math.nan, math.inf, -math.inf, 1.2e-05, 5e-324, 1e21, 1e39, 2.0**24 + 1, 0.0, math.nan]
        rows = [{"step": step, "epoch": step / 4, "loss": value} for step, value in enumerate(values)]
        bench.save(rows)
        bench.pushed("created")
        assert points_of(bench.only_run(), "train/loss") == expected(rows, "loss")

    def test_exact_steps_may_repeat_and_go_back(self, bench: Bench) -> None:
        rows = [{"step": step, "loss": loss} for step, loss in [(5, 1), (5, 1), (5, 0.5), (2**40, 3), (2, 4), (5, 1)]]
        bench.save(rows)
        bench.pushed("created")
        assert points_of(bench.only_run(), "train/loss") == expected(rows, "loss")

    def test_aligned_every_step_with_a_value_has_its_epoch(self, bench: Bench) -> None:
        rows = [*rows_up_to(3), {"step": 3, "epoch": 3 / 8, "eval_loss": 2}, {"step": 7, "epoch": 0.9, "eval_loss": 1}]
        bench.save(rows[:3])
        bench.pushed("created")
        bench.save(rows)
        bench.pushed("extended")
        with closing(bench.opener()) as exporter:
            epochs = expected(rows, "epoch")
            wanted = list(dict.fromkeys(epochs)) if exporter.limits.one_epoch_a_step else epochs
        assert points_of(bench.only_run(), "train/epoch") == wanted

    def test_separated_two_keys_never_share_a_curve(self, bench: Bench) -> None:
        keys = ["loss", "Loss", "loss/mean", "pass@1", "pass_1", "pass 1", "global_step", "损失", "x" * 300, "x" * 301]
        keys += ["../up", "a//b", "a/b", "quote'\"<b>"]
        names = {key: f"train/{key}" for key in keys} | {"eval_loss": "eval/loss", "test_loss": "test/loss"}
        rows = [{"step": step} | {key: at + step / 10 for at, key in enumerate(names)} for step in (1, 2)]
        bench.save(rows)
        bench.pushed("created")
        run = bench.only_run()
        assert {name: points_of(run, name) for name in run.history.names} == {
            name: expected(rows, key) for key, name in names.items()
        }

    def test_nothing_silent_what_is_changed_or_left_behind_is_noted(self, bench: Bench) -> None:
        bench.save([{"step": 1, "loss": math.inf, "zero": -0.0, "matrix": [1, 2], "gone": None}])
        notes = " ".join(bench.pushed("created").notes)
        assert "train/matrix" in notes
        assert "1 null value" in notes
        assert "-0.0" in notes or points_of(bench.only_run(), "train/zero") == [(1, "-0.0")]
        assert "infinite" in notes or bench.only_run().history.curve("train/loss")[1].tolist() == [math.inf]

    def test_idempotent_a_second_push_reads_no_history_and_writes_nothing(self, bench: Bench) -> None:
        bench.save(rows_up_to(4), config={"layers": 2}, test_results={"test_f1": 0.25})
        first = bench.pushed("created")

        def forbid(exporter: Exporter) -> None:
            for method in ("read", "create", "append", "update", "upload"):
                setattr(exporter, method, lambda *_, method=method: pytest.fail(f"{method} was called"))

        again = bench.pushed("unchanged", forbid)
        assert (again.run_id, again.sent) == (first.run_id, 0)
        run = bench.only_run()
        assert (run.scores, str(run.params["layers"])) == ({"test/f1": 0.25}, "2")

    def test_incremental_a_grown_run_gets_only_its_new_points(self, bench: Bench) -> None:
        bench.save(rows_up_to(4))
        bench.pushed("created")
        bench.save(rows_up_to(6), config={"layers": 2})
        assert bench.pushed("extended").sent == 6
        run = bench.only_run()
        assert points_of(run, "train/loss") == expected(rows_up_to(6), "loss")
        assert {name: str(value) for name, value in run.params.items()} == {"max_steps": "100", "layers": "2"}

    def test_never_mixed_a_changed_history_is_a_new_run(self, bench: Bench) -> None:
        bench.save(rows_up_to(5))
        old = bench.pushed("created")
        bench.save(rows_up_to(7, bend=3))
        new = bench.pushed("forked")
        assert {run_id: points_of(run, "train/loss") for run_id, run in bench.held().items()} == {
            old.run_id: expected(rows_up_to(5), "loss"),
            new.run_id: expected(rows_up_to(7, bend=3), "loss"),
        }

    @pytest.mark.parametrize("fault", [Killed, TemporaryError])
    @pytest.mark.parametrize(("method", "nth"), [("create", 1), ("append", 2), ("confirm", 1)])
    def test_crash_safe_the_same_command_finishes_the_job(
        self, bench: Bench, method: str, nth: int, fault: type[BaseException]
    ) -> None:
        rows = rows_up_to(12)
        rows[2]["loss"] = math.nan
        bench.save(rows, test_results={"test_f1": 0.25})
        with suppress(Killed):
            assert bench.push(lambda exporter: interrupt(exporter, method, nth, fault())).error is None
        assert bench.push().error is None
        run = bench.only_run()
        assert (points_of(run, "train/loss"), points_of(run, "train/lr")) == (
            expected(rows, "loss"),
            expected(rows, "lr"),
        )
        assert [entry.outcome for entry in verify(bench.folder, bench.opener).runs] == ["identical"]

    def test_confirmed_success_means_that_the_destination_has_the_points(self, bench: Bench) -> None:
        bench.save(rows_up_to(6))

        def lose_a_write(exporter: Exporter) -> None:
            original = exporter.append
            lost = list[History]()

            def append(run_id: str, history: History) -> None:
                if not lost:
                    lost.append(history)
                    history = history.between(0, 3)
                original(run_id, history)

            exporter.append = append  # type: ignore[method-assign]

        assert bench.push(lose_a_write).error is None
        assert points_of(bench.only_run(), "train/loss") == expected(rows_up_to(6), "loss")

    def test_private_no_secret_or_local_path_is_stored_and_the_source_is_only_read(self, bench: Bench) -> None:
        bench.save(rows_up_to(2), config={"hub_token": "open-sesame", "nested": {"api_key": "open-sesame"}})
        before = {file: file.read_bytes() for file in bench.folder.iterdir()}
        entry = bench.pushed("created")
        stored = bench.only_run().model_dump_json(exclude={"history"})
        assert "open-sesame" not in stored + entry.model_dump_json()
        assert "conformance-source" not in stored
        assert {file: file.read_bytes() for file in bench.folder.iterdir()} == before

    def test_private_a_dry_run_creates_nothing(self, bench: Bench) -> None:
        bench.save(rows_up_to(2))
        assert bench.push(dry_run=True).outcome == "created"
        assert bench.held() == {}

    def test_private_a_dry_run_verify_and_reading_as_a_source_change_no_byte(self, bench: Bench) -> None:
        def assert_untouched() -> None:
            before = content_of(store)
            bench.look()
            assert content_of(store) == before

        with closing(bench.opener()) as exporter:
            store = exporter.folder
        if store is None:
            pytest.skip("the destination is no local file or folder")
        made_here = not store.exists()
        bench.save(rows_up_to(2))
        assert_untouched()
        bench.pushed("created")
        bench.save(rows_up_to(4))
        assert_untouched()
        if made_here:  # opening an empty store is what most often writes a schema into it
            if store.is_dir():
                shutil.rmtree(store)
                store.mkdir()
            else:
                store.write_bytes(b"")
            assert_untouched()

    def test_assets_of_every_kind_arrive_grow_and_come_back_as_they_were(self, bench: Bench) -> None:
        assert _outcomes(push(bench.with_assets(2), bench.opener, all=True)) == [("created", None)]
        [entry] = push(source := bench.with_assets(3), bench.opener, all=True).runs
        grown = len(every_kind(3)) - len(every_kind(2)) + len(["system", "console"])
        assert (entry.error, sum(size["count"] for size in entry.assets.values())) == (None, grown)
        _assert_whole(source, bench.opener)
        if isinstance(bench.destination, str) and bench.destination.partition(":")[0] in registry.names("source"):
            [run_id] = bench.held()
            back = f"tensorboard:{bench.folder.parent / 'back'}"
            assert _outcomes(push(bench.destination, back, all=True, **bench.only(run_id))) == [("created", None)]
            _assert_whole(source, back)

        for file in bench.folder.parent.glob(f"board/*/files/{ASSETS}/*"):
            file.write_bytes(b"a second push must not read this")
        [entry] = push(source, bench.opener, all=True).runs
        assert (entry.outcome, entry.assets) == ("unchanged", {})

    @pytest.mark.parametrize("method", ["add", "upload"])
    def test_assets_are_neither_lost_nor_doubled_by_a_kill(self, bench: Bench, method: str) -> None:
        def doomed() -> Exporter:
            exporter = bench.opener()
            interrupt(exporter, method if isinstance(exporter, ShowsAssets) else "upload", 1, Killed())
            return exporter

        source = bench.with_assets(2)
        with pytest.raises(Killed):
            push(source, doomed, all=True)
        assert push(source, bench.opener, all=True).ok
        _assert_whole(source, bench.opener)
        held, indexed = bench.natives()
        assert Counter(held) == Counter(indexed)

    def test_following_adds_each_record_once_and_notices_another_writer(self, bench: Bench) -> None:
        bench.needs(Follows)
        evaluation = {"step": 2, "epoch": 2 / 8, "eval_loss": 2}
        rows = [*rows_up_to(2), evaluation, *rows_up_to(6)[2:], evaluation | {"step": 6, "epoch": 6 / 8}]

        def training() -> Iterator[None]:
            for count in range(4, len(rows) + 1):
                bench.save(rows[:count])
                if count == 5:
                    bench.pushed("extended")
                yield

        bench.save(rows[:3])
        entry = bench.push(watch=True, stop=Polls(training()))
        assert (entry.outcome, entry.error) == ("created", None)
        run = bench.only_run()
        assert points_of(run, "train/loss") == expected(rows, "loss")
        assert points_of(run, "eval/loss") == expected(rows, "eval_loss")
        assert (run.status, run.history.points) == ("incomplete", entry.points)

    def test_three_sides_a_tag_follows_the_source_unless_somebody_has_edited_it(self, bench: Bench) -> None:
        bench.save(rows_up_to(3))
        bench.push(tags={"follows": "1", "edited": "1", "both": "1"})
        bench.edit(tags={"edited": "by hand", "both": "by hand"})
        bench.save(rows_up_to(4))
        entry = bench.push(tags={"follows": "2", "edited": "1", "both": "2"})
        tags = bench.only_run().tags
        assert [tags[name] for name in ("follows", "edited", "both")] == ["2", "by hand", "by hand"]
        assert "labels_both_changed" in [note.kind for note in entry.note_details]

    def test_three_sides_a_param_follows_the_source_and_its_earlier_value_is_kept(self, bench: Bench) -> None:
        for last, layers in ((3, 2), (4, 6)):
            bench.save(rows_up_to(last), config={"layers": layers})
            assert bench.push().error is None
        run = bench.only_run()
        assert (str(run.params["layers"]), run.tags["trainer-sync.earlier.layers"]) == ("6", "2")
        assert _outcomes(verify(bench.folder, bench.opener)) == [("identical", None)]

    def test_three_sides_a_file_follows_the_source_by_content_unless_somebody_has_edited_it(self, bench: Bench) -> None:
        bench.needs_files()
        bench.save(rows_up_to(3), follows={"a": 1}, both={"a": 1})
        bench.push(files=True)
        bench.edit(files={"both.json": b'{"a": 7}'})
        bench.save(rows_up_to(3), follows={"a": 2}, both={"a": 2})
        assert bench.push(files=True).error is None
        assert (bench.file("follows.json"), bench.file("both.json")) == (b'{"a": 2}', b'{"a": 7}')
        assert _outcomes(verify(bench.folder, bench.opener, files=True)) == [("different", None)]

    def test_retract_takes_just_the_named_points_and_a_push_sends_them_again(self, bench: Bench) -> None:
        bench.needs(Retracts)
        bench.save(rows_up_to(9))
        first = bench.pushed("created")
        bench.retract(["train/loss"], 6)
        assert points_of(bench.only_run(), "train/loss") == expected(rows_up_to(5), "loss")
        assert points_of(bench.only_run(), "train/lr") == expected(rows_up_to(9), "lr")
        bench.retract(["train/lr"], 0)
        assert "train/lr" not in bench.only_run().history.names
        assert bench.pushed("extended").run_id == first.run_id
        for key in ("loss", "lr"):
            assert points_of(bench.only_run(), f"train/{key}") == expected(rows_up_to(9), key)

    @pytest.mark.parametrize("killed_in", [None, "update", "upload", "retract", "append"])
    def test_retract_a_resumed_job_is_one_run_and_keeps_its_abandoned_points(
        self, bench: Bench, killed_in: str | None
    ) -> None:
        """In place with `Retracts`, and otherwise by a fresh copy."""
        bench.needs_files()
        if killed_in == "retract":
            bench.needs(Retracts)
        bench.save(rows_up_to(4))
        bench.log("trainer_log", rows_up_to(9))
        bench.pushed("created")
        (bench.folder / "trainer_log.jsonl").unlink()
        bench.save(resumed := rows_up_to(7, bend=5))
        if killed_in:
            with pytest.raises(Killed):
                bench.push(lambda exporter: interrupt(exporter, killed_in, 1, Killed()))
        bench.pushed("extended")
        assert points_of(bench.present_run(), "train/loss") == expected(resumed, "loss")
        assert bench.abandoned("train/loss") == expected(rows_up_to(9)[4:], "loss")
        bench.pushed("unchanged")
        assert _outcomes(verify(bench.folder, bench.opener)) == [("identical", None)]

    def test_undo_a_copy_to_which_somebody_has_added_is_kept(self, bench: Bench) -> None:
        bench.needs(Removes)
        bench.save(rows_up_to(3))
        bench.pushed("created")
        bench.edit(tags={"review": "the one to ship"})
        assert _outcomes(remove(bench.folder, bench.opener)) == [("kept", None)]
        assert bench.only_run().tags["review"] == "the one to ship"

    def test_undo_remove_takes_our_copy_alone_and_a_push_makes_it_again(self, bench: Bench) -> None:
        bench.needs(Removes, ListsCopies)
        bench.save(rows_up_to(5))
        other = bench.pushed("created")
        bench.save(rows_up_to(7, bend=3))
        bench.pushed("forked")
        assert _outcomes(remove(bench.folder, bench.opener)) == [("removed", None)]
        assert list(bench.held()) == [other.run_id]
        assert _outcomes(remove(bench.folder, bench.opener)) == [("missing", None)]
        fresh = bench.pushed("forked")
        assert points_of(bench.held()[str(fresh.run_id)], "train/loss") == expected(rows_up_to(7, bend=3), "loss")

    def test_undo_a_copy_that_goes_further_than_its_source_is_kept(self, bench: Bench) -> None:
        bench.needs(Removes, ListsCopies)
        bench.save(rows_up_to(5))
        bench.pushed("created")
        bench.save(rows_up_to(3))
        assert _outcomes(remove(bench.folder, bench.opener)) == [("kept", None)]
        assert bench.push(replace=True).outcome == "kept"
        assert points_of(bench.only_run(), "train/loss") == expected(rows_up_to(5), "loss")

    def test_undo_replace_leaves_one_fresh_copy_although_it_is_killed(self, bench: Bench) -> None:
        bench.needs(Removes, ListsCopies)
        bench.save(rows_up_to(12), config={"layers": 2, "rope": {"theta": 1e4}}, test_results={"test_f1": 0.25})
        old = bench.pushed("created")
        with pytest.raises(Killed):
            bench.push(lambda exporter: interrupt(exporter, "confirm", 1, Killed()), replace=True, exclude="*/lr")
        assert old.run_id in bench.held()
        entry = bench.push(replace=True, exclude="*/lr")
        assert (entry.outcome, entry.error) == ("replaced", None), entry.notes
        run = bench.only_run()
        assert (points_of(run, "train/loss"), points_of(run, "train/lr")) == (expected(rows_up_to(12), "loss"), [])

    def test_undo_a_copy_with_assets_can_be_removed(self, bench: Bench) -> None:
        bench.needs(Removes, ListsCopies)
        source = bench.with_assets(1)
        assert push(source, bench.opener, all=True).ok
        report = remove(source, bench.opener)
        assert (_outcomes(report), bench.held()) == ([("removed", None)], {}), report.runs[0].notes
