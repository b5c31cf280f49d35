"""Known curves, written in a random shape and cut at a random byte, come back right or are refused with a cause."""

import json
import random

import pytest

import trainer_sync
from tests.consoles import put
from tests.logs import curves
from trainer_sync import TrainerSyncError

METRICS = ("loss", "grad_norm", "lr")


def random_rows(chance):
    """(step, is_evaluation, {metric: text}). No two values of a log are equal, so each tells where it belongs."""
    interval, first, every = chance.choice([1, 5, 100]), chance.choice([0, 1]), chance.randint(2, 4)
    form = chance.choice(["{:.4f}", "{:.6f}", "{:.3e}", "{!r}"])
    values = iter(chance.sample(range(1000, 9999), 200))

    def cells(names):
        texts = {name: form.format(next(values) / 1000 + chance.random() / 1e5) for name in names}
        return texts | ({"lr": f"{next(values) / 1e9:.3e}"} if "lr" in names else {})

    names, rows = ["loss", *chance.sample(METRICS[1:], chance.randint(0, 2))], []
    for number in range(first, chance.randint(6, 25)):
        rows.append((number * interval, False, cells(names)))
        if number % every == 0:
            rows.append((number * interval, True, cells(["loss"])))
    return rows


def named(row):
    return {("val_" if row[1] else "") + name: text for name, text in row[2].items()}


def as_printed(rows, chance):
    prefix = chance.choice(["", "2031-03-04 05:06:07,890 INFO ", "[05:06:07] ", "\x1b[32m"])
    counter = chance.choice(["step {}", "Step: {:6}", "iter {}/9000", "[Iteration {:05}]", "global_step={}"])
    between, sign = chance.choice([", ", " | ", "  ", " - ", "\t", "; "]), chance.choice([": ", "=", " ", ":"])
    marks_lines = chance.random() < 0.5
    lines = []
    for row in rows:
        fields = (f"{name}{sign}{text}" for name, text in (row[2] if marks_lines else named(row)).items())
        mark = "[eval] " if marks_lines and row[1] else ""
        lines.append(prefix + mark + between.join([counter.format(row[0]), *fields]))
        if chance.random() < 0.15:
            lines.append(chance.choice([f"Saving checkpoint at step {row[0]}", "UserWarning: 3 workers", ""]))
    return "train.log", lines


def as_table(rows, chance):
    shape = chance.choice(["wide", "split", "long"])
    if shape == "wide":
        records = [{"step": row[0], **named(row)} for row in rows]
    elif shape == "split":
        records = [{"step": row[0], "split": "val" if row[1] else "train", **row[2]} for row in rows]
    else:
        records = [{"metric": name, "step": row[0], "value": text} for row in rows for name, text in named(row).items()]
    if chance.random() < 0.2:
        records.reverse()
    if chance.random() < 0.3:
        is_text = ("split", "metric")
        typed = ({key: it if key in is_text else json.loads(str(it)) for key, it in row.items()} for row in records)
        return "log.jsonl", [json.dumps(row) for row in typed]
    separator, names = chance.choice(",\t|"), list(dict.fromkeys(name for record in records for name in record))
    lines = []
    for number, record in enumerate(records):
        if not number or chance.random() < 0.05:
            chance.shuffle(names)
            lines.append(separator.join(names))
        lines.append(separator.join(str(record.get(name, "")) for name in names))
    return "log.csv", lines


def points_of(name, content):
    (run,) = trainer_sync.read(put(name, content))
    points = set()
    for metric, curve in curves(run).items():
        is_evaluation = metric.startswith(("val", "eval"))
        plain = metric.rpartition("/")[2].removeprefix("val_")
        points |= {(step, is_evaluation, plain, value) for step, value in curve}
    return points, run


@pytest.mark.parametrize("write", [as_printed, as_table])
@pytest.mark.parametrize("seed", range(60))
def test_a_log_gives_its_true_points_wherever_it_is_cut(write, seed):
    chance = random.Random(seed)
    rows = random_rows(chance)
    truth = {(step, is_eval, name, float(text)) for step, is_eval, cells in rows for name, text in cells.items()}
    name, lines = write(rows, chance)
    content = "".join(line + chance.choice(["\n", "\n", "\r\n"]) for line in lines)
    assert points_of(name, content)[0] == truth

    for cut in chance.sample(range(1, len(content)), 5):
        whole, _, last = content[:cut].rpartition("\n")
        try:
            points, run = points_of(name, content[:cut])
        except TrainerSyncError as refusal:
            assert "gives no points: " in str(refusal) or "log.jsonl is" in str(refusal)
            assert whole.count("\n") < 3, content[:cut]
            continue
        # A full-precision number that has lost its last digits looks whole. It must be one that can be taken back.
        doubtful = {point for point in points - truth if run.saved_step is not None and point[0] > run.saved_step}
        assert points - truth == doubtful, content[:cut]
        assert all(repr(point[3]) in last for point in doubtful), content[:cut]
        sure = {
            point
            for point in truth
            if any(text in whole for row in rows for text in row[2].values() if float(text) == point[3])
        }
        assert sure <= points, content[:cut]
