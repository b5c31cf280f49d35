"""Whatever has happened to a console log, no point gets a wrong step."""

import os
import random
import re
from itertools import groupby

import pytest

import trainer_sync
from tests.consoles import Job, points_in, points_of, put

SEEDS = range(int(os.environ.get("CONSOLE_SEEDS", 100)))


def any_job(chance, **fixed):
    steps = chance.randint(12, 70)
    settings = {
        "steps": steps,
        "log": chance.choice([1, 2, 3, 5, 7]),
        "evaluate": chance.choice([0, 4, 10, 15]),
        "batches": chance.choice([7, 23, 47, 300, 5000]),
        "accumulation": chance.choice([1, 1, 2, 4]),
        "eval_batches": chance.choice([3, steps]),
        "first_step": chance.random() < 0.3,
        "eval_on_start": chance.random() < 0.2,
        "version": chance.choice([4, 5]),
        "buffer": chance.choice([0, 400, 8192]),
        "redraw": chance.choice([1, 3, 100]),
        "seed": chance.random(),
    }
    return Job(**settings | fixed)


def with_crashes(chance, job):
    resume = 0
    for _ in range(chance.choice([0, 0, 1, 2])):
        kill = chance.randint(resume + 1, job.steps - 1)
        job.train(resume=resume, kill=kill, seed=chance.choice([None, chance.random()]))
        resume = min(chance.randint(resume, kill), job.steps - 2)
        resume *= resume >= job.log
    job.train(resume=resume, kill=chance.choice([None, None, chance.randint(resume + 1, job.steps - 1)]))
    return job


def coloured(chance, text):
    return re.sub(r"\{'[^\n]*\}|(?<=%\|)[^|]*", lambda found: f"\x1b[1;32m{found[0]}\x1b[0m", text)


def teed(chance, text):
    return re.sub(r"\r\n|\r|\n", "\n[default0]:", text)


def labelled(chance, text):
    return text.replace("\n", "\n 0: ")


def from_a_terminal(chance, text):
    return text.replace("\n", "\r\n")


def through_an_editor(chance, text):
    return re.sub(r"\r\n|\r", "\n", text)


def without_control_codes(chance, text):
    return text.replace("\x1b[A", "")


def as_on_screen(chance, text):
    return "\n".join(line.rpartition("\r")[2] for line in text.split("\n"))


def cut_at_the_end(chance, text):
    return text[: chance.randrange(len(text))]


def cut_at_the_start(chance, text):
    return text[chance.randrange(len(text)) :]


def cut_in_the_middle(chance, text):
    """Whole lines, since a cut within a number makes another number."""
    lines = text.splitlines(keepends=True)
    at = chance.randrange(len(lines) + 1)
    return "".join(lines[:at] + lines[at + chance.randint(1, 30) :])


def interleaved(chance, job):
    """As when the two streams reach the file by separate pipes."""
    text = ""
    for _, attempt in groupby(job.writes, lambda write: write[0] == "attempt"):
        writes = list(attempt)
        streams = [[text for name, text in writes if name == stream] for stream in ("out", "err")]
        turns = [at for at, stream in enumerate(streams) for _ in stream]
        chance.shuffle(turns)
        text += "".join(streams[at].pop(0) for at in turns)
    return text


HARMLESS = [coloured, teed, labelled, from_a_terminal, through_an_editor]
HARMFUL = [without_control_codes, as_on_screen, cut_at_the_end, cut_at_the_start]


def read(path, **options):
    try:
        return trainer_sync.read(path, **options)
    except trainer_sync.TrainerSyncError as error:
        assert "gives no points" in str(error)
        return []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_console_with_its_bars_gives_every_point_without_help(seed):
    chance = random.Random(seed)
    job = any_job(chance).train()
    if chance.random() < 0.3:
        job.write("job.err", "err")
        job.write("job.out", "out")
    else:
        put("job.out", chance.choice(HARMLESS)(chance, job.text()) if chance.random() < 0.7 else job.text())
    assert points_in(*read("job.out")) == points_of(job.rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_point_of_a_damaged_console_has_a_wrong_step(seed):
    chance = random.Random(seed)
    extras = {"chatter": chance.choice([0, 0, 0, 6, 11]), "custom": chance.choice([0, 0, 0, 8])}
    job = with_crashes(chance, any_job(chance, bars=chance.random() < 0.75, **extras))
    damage = HARMFUL + HARMLESS + [cut_in_the_middle] * 2
    if chance.random() < 0.2:
        job.write("job.err", "err")
        text, damage = job.text("out"), [*HARMLESS, cut_at_the_end]  # the two files must begin together
    else:
        text = interleaved(chance, job) if chance.random() < 0.2 else job.text()
    changes = chance.sample(damage, chance.randint(0, 2))
    for change in changes:
        text = text and change(chance, text)
    runs = read(put("job.out", text), logging_steps=chance.choice([None, job.log]))
    assert set(points_in(*runs)) - set(points_of(job.logged)) == set(), [change.__name__ for change in changes]
