"""`--all` from a Trainer's folder: TRL's tables, and the values in the event files of this run alone."""

import json
from pathlib import Path

import pyarrow.parquet
from tensorboard.plugins.text.summary_v2 import text_pb

import trainer_sync
from tests.backends.tensorboard.test_event_assets import contents, event, image, missing, scalar, write
from tests.support import notes, save
from trainer_sync.backends.trainer import assets
from trainer_sync.testing.assets import png


def state(losses, folder="out"):
    return save(folder, [{"step": step, "loss": loss} for step, loss in losses.items()])


def attempt(number, losses, pictures):
    """Its images have the shade `number`."""
    began = 10_000 * number
    events = [scalar(step, loss, "train/loss", began + step) for step, loss in losses.items()]
    events += [image(step, png(number), time=began + step) for step in pictures]
    opening = event(0, *text_pb("args/text_summary", '{"output_dir": "out"}').value, time=began)
    write(f"out/runs/{number}/events.out.tfevents.{began}", opening, *sorted(events, key=lambda it: it.step))


def table(step, **columns):
    Path("out/completions").mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), file := f"out/completions/completions_{step:05}.parquet")
    return Path(file)


def shades(logdir="board"):
    pictures = {(name, step): data for (kind, name, step, _), data in contents(logdir).items() if kind == "images"}
    return {key: next(shade for shade in range(9) if png(shade) == data) for key, data in pictures.items()}


def test_a_resumed_run_has_the_values_of_the_attempts_that_made_its_history():
    attempt(1, {4: 9.0, 8: 9.0}, [4, 8])  # an earlier job in the same folder
    attempt(2, {4: 1.0, 8: 2.0, 12: 7.0}, [4, 10, 12])  # crashed after its checkpoint at 10
    attempt(3, {12: 3.0, 16: 4.0}, [12, 16, 18])
    write("out/runs/callback/events.out.tfevents.1", image(8, png(1), "own", 10_008), image(8, png(2), "own", 20_008))
    state({4: 1.0, 8: 2.0, 12: 3.0, 16: 4.0})
    # The crashed attempt's image at 12, and the image past the state's end.
    assert missing("out", "tensorboard:board") == {"images": 2}
    assert shades("board/out@1") == {("picture", 4): 1, ("picture", 8): 1}
    ours = shades("board/out")
    assert ours == {("picture", 4): 2, ("picture", 10): 2, ("picture", 12): 3, ("picture", 16): 3, ("own", 8): 2}


def test_an_abandoned_attempt_gets_its_own_images_and_none_of_the_tables():
    attempt(1, {4: 1.0, 8: 7.0, 12: 7.0}, [8])
    attempt(2, {8: 2.0}, [8])
    state({4: 1.0, 8: 7.0, 12: 7.0}, "out/checkpoint-12")
    state({4: 1.0, 8: 2.0})
    table(8, prompt=["a"])
    trainer_sync.push("out", "tensorboard:board", all=True)
    assert contents("board/out@checkpoint-12") == {("images", "picture", 8, 0): png(1)}
    assert (shades("board/out"), ("tables", "completions", 8, 0) in contents("board/out")) == (
        {("picture", 8): 2},
        True,
    )


def test_the_tables_of_logged_steps_arrive_with_their_cells():
    state({4: 1.0, 8: 2.0})
    chat = [{"content": "1+1?", "role": "user"}]
    table(4, prompt=[chat], completion=["<think>2"], reward=[0.1])
    table(6, prompt=["of an earlier job"])
    table(8, prompt=["cut"]).write_bytes(b"PAR1")
    assert "not carried: tables (3)" in notes(trainer_sync.push("out", "parquet:plain", carry="none"))
    assert "completions_00008.parquet is damaged" in trainer_sync.push("out", "parquet:copy", all=True).runs[0].error
    [stored] = Path("copy/_files").glob("*/trainer-sync/assets/tables/*/*")
    cells = {"columns": ["prompt", "completion", "reward"], "data": [[chat, "<think>2", 0.1]]}
    assert (stored.name, json.loads(stored.read_text())) == ("000000004-0.json", cells)
    assert missing("out") == {"tables": 2}


def test_without_pyarrow_the_extra_is_named(monkeypatch):
    state({4: 1.0})
    table(4, prompt=["a"])
    monkeypatch.setattr(assets, "find_spec", lambda _: None)
    assert "needs the 'parquet' extra" in notes(trainer_sync.push("out", "tensorboard:board", all=True))
    assert missing("out", "tensorboard:board") == {"tables": 1}


def test_weights_stay_and_keep_the_folder_from_being_called_copied():
    state({4: 1.0}, "out/checkpoint-4")
    state({4: 1.0})
    Path("out/README.md").write_text("A model.")
    assert missing("out") == {}
    for name in ("model.safetensors", "checkpoint-4/optimizer.pt", "tokenizer.model"):
        Path("out", name).write_bytes(b"\0")
    assert missing("out") == {"weights": 2, "unknown": 1}
    assert "weights" not in notes(trainer_sync.push("out", "parquet:plain", carry="none"))
