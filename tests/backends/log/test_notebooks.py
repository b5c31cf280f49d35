"""Notebooks and model cards."""

import json

import pytest

import trainer_sync
from integration_tests.trackers import TensorBoard
from tests.backends.log.test_formats import curves, only
from tests.consoles import Job, points_in, points_of, put
from tests.support import outcomes
from trainer_sync import TrainerSyncError

OLDER = "train/last_logged_loss"
BY_STEP = ("Step", "Training Loss", "Validation Loss")
BY_EPOCH = ("Epoch", "Training Loss", "Validation Loss")
EVALUATIONS = [BY_STEP, (20, 2.5, 1.75), (40, 1.5, 1.25), (50, 1.5, 1.125)]
KERAS = "".join(f"Epoch {at}/3\n19/19 - 1s - loss: {1 / at:.4f} - val_loss: 0.7500\n" for at in (1, 2, 3))


def card(*lines, settings=""):
    table = "".join(f"| {loss} | {step / 20} | {step} | {score} | 12.5 |\n" for step, loss, score in lines)
    return (
        f"# A model\n\n{settings}\n\n"
        "### Training hyperparameters\n\n- learning_rate: 3e-05\n- seed: 7\n- optimizer: Adam\n\n"
        "### Training results\n\n| Training Loss | Epoch | Step | Validation Loss | Gen Len |\n"
        f"|:-:|:-:|:-:|:-:|:-:|\n{table}\n### Framework versions\n\n- Transformers 4.57.0\n"
    )


def shown(table, bar=None):
    head, *body = table
    lines = ["".join(f"<th>{name}</th>" for name in head)]
    lines += ["".join(f"<td>{cell}</td>" for cell in line) for line in body]
    above = ""
    if bar:
        step, length, epoch = bar
        above = f"<progress value='{step}' max='{length}'></progress>\n[{step}/{length} 00:30, Epoch {epoch}]\n"
    page = [above, "<table>", *(f"<tr>{line}</tr>" for line in lines), "</table>"]
    return {"output_type": "display_data", "data": {"text/html": page}}


def printed(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text.splitlines(keepends=True)}


def notebook(*cells, code=""):
    """Each cell is an output, or a list of them."""
    first = [{"cell_type": "markdown", "source": "Try logging_steps=7"}, {"cell_type": "code", "source": [code]}]
    rest = [{"cell_type": "code", "outputs": cell if isinstance(cell, list) else [cell]} for cell in cells]
    return json.dumps({"cells": first + rest}, indent=1)


def losses(run):
    return {name: points for name, points in curves(run).items() if name in ("train/loss", OLDER)}


def kinds(run):
    return [note.kind for note in run.notes]


def test_a_card_gives_its_evaluations_settings_and_losses():
    run = only("model/README.md", card((20, "No log", 1.25), (40, 1.1, 0.7512)))
    assert curves(run) == {
        "train/epoch": [(20, 1), (40, 2)],
        "eval/loss": [(20, 1.25), (40, 0.7512)],
        "eval/gen_len": [(20, 12.5), (40, 12.5)],
        OLDER: [(40, 1.1)],
    }
    assert run.params == {"learning_rate": 3e-05, "seed": 7, "optimizer": "Adam"}
    assert not any(note.entry for note in run.notes)


def test_a_card_s_interval_is_in_its_text_or_given():
    wanted = {"train/loss": [(20, 2.5), (40, 1.5)], OLDER: [(50, 1.5)]}
    assert losses(only("a/README.md", card(*EVALUATIONS[1:], settings="```yaml\nlogging_steps: 20\n```"))) == wanted
    assert losses(only("b/README.md", card(*EVALUATIONS[1:]), logging_steps=20)) == wanted


@pytest.mark.parametrize(
    ("code", "own"),
    [
        ("TrainingArguments('out', logging_steps=20)", [20, 40]),
        ("TrainingArguments(\n  logging_steps = 4,  # was logging_steps=5\n)", [20, 40]),
        ("SFTConfig(**{'logging_steps': 10, 'logging_strategy': 'steps'})", [20, 40, 50]),
        ("TrainingArguments(logging_steps=15)", []),
        ("TrainingArguments(logging_steps=10 * 3)", []),
        ("TrainingArguments(logging_steps=0.1)", []),
        ("TrainingArguments(logging_steps=10, logging_strategy='epoch')", []),
        ("TrainingArguments(logging_steps=10)\nTrainingArguments(logging_steps=15)", []),
        ("TrainingArguments(logging_steps=10)\nTrainingArguments('other')", []),
        ("", []),
    ],
)
def test_a_loss_is_at_its_own_step_only_where_the_code_shows_it(code, own):
    found = losses(only("train.ipynb", notebook(shown(EVALUATIONS), code=code)))
    assert [step for step, _ in found.get("train/loss", [])] == own
    assert sorted(point for points in found.values() for point in points) == [(20, 2.5), (40, 1.5), (50, 1.5)]


@pytest.mark.parametrize("lines", [[(20, "No log", 1), (40, 1.5, 1)], [(20, 2.5, 1), (30, 1.5, 1)]])
def test_an_interval_that_the_table_contradicts_is_not_used(lines):
    assert list(losses(only("train.ipynb", notebook(shown([BY_STEP, *lines]), code="logging_steps=20")))) == [OLDER]


def test_without_evaluation_each_line_is_a_logged_loss():
    tables = [BY_STEP[:2]], [BY_STEP[:2], (10, 0.5), (20, 0.25)], [("a", "b"), (1, 2)]
    assert curves(only("train.ipynb", notebook(*map(shown, tables)))) == {"train/loss": [(10, 0.5), (20, 0.25)]}


def test_several_evaluation_sets_do_not_double_the_loss():
    run = only("README.md", card((20, 2.5, 1.75), (20, 2.5, 0.5), (40, 1.5, 1.25), (40, 1.5, 0.25)), logging_steps=20)
    assert losses(run) == {"train/loss": [(20, 2.5), (40, 1.5)]}


@pytest.mark.parametrize(
    ("bar", "epochs", "steps"),
    [
        ((45, 45, "3/3"), [1, 2, 3], [15, 30, 45]),
        ((45, 45, "3/3"), [0, 1, 2, 3], [0, 15, 30, 45]),
        ((45, 45, "3/3"), [2, 3], [30, 45]),
        ((30, 45, "2/3"), [1, 2], [15, 30]),
        ((38, 45, "2.47/3"), [1, 2], [15, 30]),
        ((38, 45, "2.31/3"), [1, 2], [16, 32]),
        ((60, 60, "0/1"), [0], [60]),
        ((45, 45, "2/3"), [1, 2], None),
        ((45, 45, "2/3"), [0, 2], None),
        ((32, 45, "2/3"), [1, 2], None),
        ((4338, 5268, "2.47/3"), [1, 2], None),
        (None, [1, 2], None),
    ],
)
def test_epochs_get_steps_where_the_bar_leaves_no_doubt(bar, epochs, steps):
    run = only("train.ipynb", notebook(shown([BY_EPOCH, *((at, "No log", 9 - at) for at in epochs)], bar)))
    assert curves(run)["eval/loss"] == list(zip(steps or epochs, [9 - at for at in epochs], strict=True))
    assert run.tags.get("trainer-sync.axis") == (None if steps else "epoch")


def test_options_settle_a_table_by_epoch():
    content = notebook(shown([BY_EPOCH, (1, 2.5, 0.75), (2, 1.5, 0.5)]), code="logging_strategy='epoch'")
    assert losses(only("a.ipynb", content)) == {"train/loss": [(1, 2.5), (2, 1.5)]}
    assert losses(only("b.ipynb", content, steps_per_epoch=8)) == {"train/loss": [(8, 2.5), (16, 1.5)]}
    for length in (20, 24):
        cut_short = notebook(shown([BY_EPOCH, (1, 2.5, 0.75), (2, 1.5, 0.5)], (20, length, "2/3")))
        run = only(f"{length}.ipynb", cut_short, steps_per_epoch=8)
        assert (curves(run)["eval/loss"], curves(run)["train/epoch"]) == ([(8, 0.75), (20, 0.5)], [(8, 1)])
    content = notebook(shown([BY_EPOCH, (1, 2.5, 0.75), (2, 1.5, 0.5)], (16, 16, "2/2")))
    assert curves(only("c.ipynb", content, step_key="epoch"))["eval/loss"] == [(1, 0.75), (2, 0.5)]


def test_an_evaluation_after_training_replaces_no_point():
    after = [("Training Loss", "Validation Loss", "Step"), (1.5, 0.5, 50)]
    run = only("train.ipynb", notebook(shown(EVALUATIONS), shown(after)))
    assert curves(run)["eval/loss"] == [(20, 1.75), (40, 1.25), (50, 1.125)]
    assert "evaluations_left_out" in kinds(run)


def test_a_trainer_s_printed_rows_are_counted_by_the_code_or_the_option():
    job = Job(bars=False).train()
    rows = printed(job.text("out"))
    assert points_in(only("a.ipynb", notebook(rows, code="logging_steps=5"))) == points_of(job.rows)
    assert points_in(only("b.ipynb", notebook(rows), logging_steps=5)) == points_of(job.rows)
    for code in ("", "logging_steps=10"):
        with pytest.raises(TrainerSyncError, match="--logging-steps"):
            only("c.ipynb", notebook(rows, code=code))


def test_a_bar_in_the_other_stream_gives_the_steps_and_a_resume_in_the_next_cell_goes_on():
    def outputs(writes):
        return [printed(text, f"std{stream}") for stream, text in writes]

    job = Job().train(kill=38)
    first = len(job.writes)
    job.train(resume=20)
    run = only("train.ipynb", notebook(outputs(job.writes[:first]), outputs(job.writes[first:])))
    assert points_in(run) == points_of(job.rows)


def test_a_table_and_its_printed_rows_are_one_run():
    job = Job(bars=False, version=4).train()
    table = [BY_STEP, *((row["step"], "No log", f"{row['eval_loss']:.6f}") for row in job.rows if "eval_loss" in row)]
    run = only(
        "train.ipynb", notebook([shown(table, (60, 60, "2/3")), printed(job.text("out"))], code="logging_steps=5")
    )
    assert points_in(run) == points_of(job.rows)


def test_each_cell_of_any_framework_is_a_run_also_in_a_tree():
    own = "".join(f"step {at}: loss {3 - at / 100}\n" for at in (10, 20, 30))
    junk = printed("Downloading 3 files\nIteration 3: 592.7 us/op\nIteration 4: 590.1 us/op\n")
    put("tree/train.ipynb", notebook(junk, printed(KERAS), printed(own.rstrip())))
    put("tree/explore.ipynb", notebook(junk, printed("{'eval_loss': 0.5, 'eval_runtime': 1.5, 'epoch': 3.0}\n")))
    keras, loop = trainer_sync.read("tree")
    assert curves(keras)["loss"] == [(1, 1), (2, 0.5), (3, 0.3333)]
    assert curves(loop) == {"loss": [(10, 2.9), (20, 2.8), (30, 2.7)]}
    assert not any(note.entry for note in keras.notes + loop.notes)


def test_a_pattern_reads_a_cell_s_text():
    content = notebook(printed('"a" 10 => 2.5\n"a" 20 => 1.5\n'))
    run = only("train.ipynb", content, pattern=r'"a" (?P<step>\d+) => (?P<loss>\S+)')
    assert curves(run) == {"loss": [(10, 2.5), (20, 1.5)]}


@pytest.mark.parametrize("path", ["tree/out/README.md", "tree/README.md"])
def test_beside_a_state_a_card_adds_no_curve_and_lacks_nothing(path):
    job = Job(log=7).train()
    job.save("tree/out")
    lines, loss = [], None
    for row in job.rows:
        loss = row.get("loss", loss)
        if "eval_loss" in row:
            lines.append(f"| {loss:.4f} | {row['step']} | {row['eval_loss']:.4f} |\n")
    put(path, "| Training Loss | Step | Validation Loss |\n|-|-|-|\n" + "".join(lines))
    [run] = trainer_sync.read("tree")
    assert not losses(run).get(OLDER)
    assert not any(note.entry for note in run.notes)


def test_a_copy_without_training_loss_is_extended():
    board = TensorBoard("board")
    trainer_sync.push(put("README.md", card((20, "No log", 1.75), (40, "No log", 1.25))), board.to)
    put("README.md", card((20, 2.5, 1.75), (40, 1.5, 1.25)))
    assert outcomes(trainer_sync.push("README.md", board.to)) == ["extended"]
    [copy] = board.runs()
    assert copy.curves[OLDER] == [(20, "2.5"), (40, "1.5")]
