"""`--watch`, one poll at a time."""

import shutil
from pathlib import Path

import trainer_sync
from tests.support import closing, curves_in, curves_of, rows, save
from trainer_sync.testing import MemoryTracker
from trainer_sync.testing.polls import Polls


def test_watch_follows_a_tree_through_half_written_states_rotation_and_an_outage():
    tracker = MemoryTracker()

    def held():
        return {
            h.run.name: (h.run.status, curves_in(tracker.exporter().read(id))) for id, h in list(tracker.runs.items())
        }

    def training():
        assert held() == {}  # the folder did not exist yet
        save("tree/a/checkpoint-5", rows(5))
        yield
        assert held() == {"a": ("running", curves_of(rows(5)))}
        calls = len(tracker.calls)
        yield
        assert len(tracker.calls) == calls

        (save("tree/a/checkpoint-10", []) / "trainer_state.json").write_text('{"log_hi')
        shutil.rmtree("tree/a/checkpoint-5")
        yield
        save("tree/a/checkpoint-10", rows(10))
        for call in range(50):
            tracker.fail(after=call)
        yield
        tracker.heal()
        assert held()["a"][1] == curves_of(rows(5))
        yield
        assert held()["a"][1] == curves_of(rows(10))

        save("tree/a", [*rows(12), closing(12)])
        save("tree/b/checkpoint-3", rows(3, seed=1))
        yield
        assert {name: status for name, (status, _) in held().items()} == {"a": "finished", "b": "running"}

    report = trainer_sync.push(Path("tree"), tracker.exporter, watch=True, stop=Polls(training()))
    assert held() == {
        "a": ("finished", curves_of([*rows(12), closing(12)])),
        "b": ("incomplete", curves_of(rows(3, seed=1))),
    }
    assert [(entry.name, entry.outcome, entry.sent - entry.points) for entry in report.runs] == [
        ("a", "created", 0),
        ("b", "created", 0),
    ]
