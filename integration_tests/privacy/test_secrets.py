"""No secret reaches a destination or a report, data arrives unchanged, and too eager masking is mended."""

import gzip
import json
import pickle
import random
import re
import shutil
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest

import trainer_sync
from tests.credentials import DIGEST, TOKENS
from tests.privacy.test_privacy import zipped
from tests.support import cli, outcomes, rows, save, snapshot, unpack_released
from trainer_sync.model import Asset, as_json
from trainer_sync.testing.assets import attach, png

pytestmark = pytest.mark.slow

STORES = ["tensorboard:board", "parquet:archive", "trackio:./trackio", "wandb-offline:offline", "mlflow:mlflow.db"]
SOURCE = "parquet:source"
TOKEN = TOKENS["Hugging Face"](random.Random(0))
ANSWER = "The secret: practice"


def everything_written():
    """Every path and byte, and the cells of Parquet files, which are compressed."""
    found = []
    for path in Path().rglob("*"):
        if path.parts[0] not in ("out", "source"):
            found.append(str(path).encode())
            if path.is_file():
                found.append(path.read_bytes())
            if path.suffix == ".parquet" and path.is_file():
                found.append(str(pq.read_table(path).to_pydict()).encode())
    return b"\n".join(found)


def artifact(name, kind, files):
    about = {"type": kind, "description": None, "metadata": {}, "aliases": [], "references": {}}
    members = [Asset.of(content, kind="artifacts", name=f"{name}:v0/{path}") for path, content in files.items()]
    return [Asset.of(as_json(about), kind="artifacts", name=f"{name}:v0", details={"form": "artifact"}), *members]


def at_a_step(kind, name, content, **details):
    return Asset.of(content, kind=kind, name=name, step=1, time_ms=1_700_000_000_000, details=details)


def make_source(row=None, params=None, files=None, assets=(), **options):
    """An archive that holds all this as it is."""
    folder = save("out", [*rows(2), {"step": 2, "epoch": 0.2, "loss_2": 1.0, **(row or {})}])
    (folder / "training_args.bin").write_bytes(pickle.dumps(params or {"seed": 1}, 2))
    [entry] = trainer_sync.push("out", SOURCE, no_mask=True, **options).runs
    root = Path("source/_files", entry.run_id)
    index = root / "trainer-sync/assets.jsonl"
    own = index.read_bytes() if index.exists() else b""
    attach(root, assets)
    index.write_bytes(own + index.read_bytes())
    for path, content in (files or {}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


PLACES = {
    "a param": lambda text: {"params": {"note": {"inner": [text]}}},
    "a param's name": lambda text: {"params": {text: 1}},
    "a long param": lambda text: {"params": {"note": "word " * 2000 + text}},
    "a tag": lambda text: {"tags": {"note": text}},
    "the run's name": lambda text: {"name": text},
    "the project": lambda text: {"project": text},
    "a metric's name": lambda text: {"row": {text: 0.5}},
    "a logged string": lambda text: {"row": {"sample": text}},
    "a logged list": lambda text: {"row": {"samples": ["a", text]}},
    "a text": lambda text: {"assets": [at_a_step("text", "answer", text.encode())]},
    "a cell": lambda text: {"assets": [at_a_step("tables", "t", as_json({"columns": ["a"], "data": [[text]]}))]},
    "a header": lambda text: {"assets": [at_a_step("tables", "t", as_json({"columns": [text], "data": [[1]]}))]},
    "a caption": lambda text: {"assets": [at_a_step("images", "i", png(1), format="png", caption=text)]},
    "an image's name": lambda text: {"assets": [at_a_step("images", text, png(1), format="png")]},
    "an image": lambda text: {"assets": [at_a_step("images", "i", png(1) + text.encode(), format="png")]},
    "a console": lambda text: {"assets": [Asset.of(text.encode(), kind="console", name="stdout")]},
    "a data set": lambda text: {"assets": artifact("rows", "dataset", {"a.jsonl": text.encode()})},
    "an artifact's type": lambda text: {"assets": artifact("code", text, {"a.py": b"pass"})},
    "a model's config": lambda text: {"assets": artifact("net", "model", {"config.yaml": text.encode()})},
    "a file": lambda text: {"files": {"notes/a.md": text.encode()}},
    "a file's name": lambda text: {"files": {f"{text[:200]}.txt": b"a"}},
    "a pickle": lambda text: {"files": {"a.pkl": pickle.dumps([text])}},
    "a compressed member": lambda text: {"files": {"a.zip": zipped({"b.gz": gzip.compress(text.encode())})}},
}


def plant(place, seed):
    rng = random.Random(f"{place} {seed}")
    token = rng.choice(list(TOKENS.values()))(rng)
    before, after = (" ".join(rng.choices(["run", "with", "é", "=", "(a)"], k=rng.randrange(3))) for _ in range(2))
    make_source(**PLACES[place](f"{before} {token} {after}".strip()))
    return token, rng


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize("place", PLACES)
def test_a_token_anywhere_reaches_no_byte_of_a_destination_or_a_report(place, seed):
    token, rng = plant(place, seed)
    stores = STORES if seed else rng.sample(STORES, 2)
    reports = [command(SOURCE, stores, all=True) for command in (trainer_sync.push,) * 2 + (trainer_sync.verify,)]
    assert outcomes(reports[0]) + outcomes(reports[1]) == ["created"] * len(stores) + ["unchanged"] * len(stores)
    written = everything_written() + "".join(report.model_dump_json() for report in reports).encode()
    assert token[-16:].encode() not in written
    for entry in reports[2].runs:
        fates = {fate for counts in entry.ledger.values() for fate in counts} - {"copied"}
        assert fates == ({"lost"} if "held back" in entry.ledger else {"masked"}), entry.notes


@pytest.mark.parametrize("place", ["a param", "a tag", "a logged string", "a cell", "a caption", "a file", "a pickle"])
def test_no_mask_makes_a_faithful_copy_of_a_masked_one_and_a_plain_push_leaves_that_alone(place):
    token, _ = plant(place, 0)
    store = "parquet:archive"
    trainer_sync.push(SOURCE, store, all=True)
    assert not trainer_sync.verify(SOURCE, store, all=True, no_mask=True).ok
    assert trainer_sync.push(SOURCE, store, all=True, no_mask=True).ok
    assert token.encode() in everything_written()
    assert trainer_sync.verify(SOURCE, store, all=True, no_mask=True).verdicts[0].everything

    def without_stamps():
        return {path: re.sub(rb'"stamp": (null|\{.*?\}\})', b"", it) for path, it in snapshot("archive").items()}

    faithful = without_stamps()
    assert outcomes(trainer_sync.push(SOURCE, store, all=True)) == ["unchanged"]
    assert without_stamps() == faithful
    report = trainer_sync.verify(SOURCE, store, all=True)
    assert (report.ok, "in_clear" in [note.kind for note in report.runs[0].note_details]) == (True, True)
    assert outcomes(trainer_sync.remove(SOURCE, store)) == ["removed"]


def test_a_key_in_a_models_config_is_masked_and_its_other_files_are_not_touched():
    files = {"config.yaml": f"api_key: {DIGEST}".encode(), "prompt.yaml": b"password: swordfish"}
    make_source(assets=artifact("net", "model", files))
    trainer_sync.push(SOURCE, "parquet:archive", all=True)
    assert (DIGEST.encode() in everything_written(), files["prompt.yaml"] in everything_written()) == (False, True)


def test_no_mask_is_no_setting(monkeypatch):
    Path("trainer-sync.toml").write_text("no-mask = true\n")
    save("out", rows(2), side={"config.json": {"note": TOKEN}})
    done = cli("push", "out", "--to", "parquet:archive", env={"TRAINER_SYNC_TRUST": "1"})
    assert (done.returncode, "only as a flag" in done.stderr) == (2, True)
    Path("trainer-sync.toml").unlink()
    assert cli("push", "out", "--to", "parquet:archive", env={"TRAINER_SYNC_NO_MASK": "1"}).returncode == 0
    assert TOKEN.encode() not in everything_written()


def test_a_file_that_is_held_back_is_a_loss_until_it_is_accepted_or_cleaned():
    root = make_source(files={"args.pkl": pickle.dumps({"hub_token": TOKEN}), ".netrc": b"a", "a.txt": b"fine"})
    report = trainer_sync.push(SOURCE, "parquet:archive", all=True)
    assert (report.ok, report.runs[0].assets["files"]["count"]) == (True, 1)
    for entry in (*report.runs, *trainer_sync.push(SOURCE, "parquet:archive", all=True).runs):
        named = [name for note in entry.note_details if note.kind == "held_back" for name in note.facts["names"]]
        assert sorted(named) == [".netrc", "args.pkl"]
    assert trainer_sync.verify(SOURCE, "parquet:archive", all=True).verdicts[0].missing == {"held back": 2}
    assert not trainer_sync.verify(SOURCE, "parquet:archive", files=True).ok
    assert trainer_sync.verify(SOURCE, "parquet:archive", all=True, accept="held-back").ok
    trainer_sync.push("parquet:archive", "parquet:onward", all=True)
    assert trainer_sync.verify("parquet:archive", "parquet:onward", all=True).verdicts[0].everything

    (root / "args.pkl").write_bytes(clean := pickle.dumps({"hub_token": None}))
    trainer_sync.push(SOURCE, "parquet:archive", all=True)
    assert [path.read_bytes() for path in Path("archive").rglob("args.pkl")] == [clean]


@pytest.mark.parametrize("store", STORES)
def test_data_arrives_byte_for_byte(store):
    record = json.dumps({"answer": ANSWER, "predicted_token": "Paris", "api_key": DIGEST, "password": "hunter2"})
    packages = b"dependencies:\n- google-auth=2.23.0=pyhca7485f_0\n- azure-keyvault-secrets=4.7.0\n"
    assets = [*artifact("rows", "dataset", {"config.json": record.encode()}), at_a_step("text", "a", record.encode())]
    files = {"conda-environment.yaml": packages, "predictions.jsonl": record.encode()}
    make_source({"answer": ANSWER}, {"eos_token": "<|im_end|>"}, files, assets)
    trainer_sync.push(SOURCE, store, all=True)
    trainer_sync.push(store.replace("mlflow:", "mlflow:sqlite:///"), "parquet:back", all=True, no_mask=True)
    contents = [path.read_bytes() for path in Path("back").rglob("*") if path.is_file()]
    assert (contents.count(record.encode()), contents.count(packages)) == (3, 1)
    [run] = trainer_sync.read("parquet:back")
    assert (run.params["eos_token"], run.texts[0].value) == ("<|im_end|>", ANSWER)


def test_a_secret_that_only_the_pushing_machine_knows_stays_masked_and_verifies(monkeypatch):
    secret = DIGEST[::-1]
    root = make_source(params={"note": f"used {secret}"}, files={"out.txt": f"used {secret}".encode()})
    monkeypatch.setenv("SOME_TOKEN", secret)
    trainer_sync.push(SOURCE, "parquet:archive", all=True)
    monkeypatch.delenv("SOME_TOKEN")
    (root / "out.txt").touch()
    assert outcomes(trainer_sync.push(SOURCE, "parquet:archive", all=True)) == ["unchanged"]
    assert trainer_sync.verify(SOURCE, "parquet:archive", all=True).ok
    assert secret.encode() not in everything_written()


@pytest.mark.parametrize("arguments", [["push", "--to", "parquet:archive", "-v"], ["show", "--json"], ["show"]])
def test_the_terminal_and_a_traceback_show_no_token(arguments):
    save(f"out/{TOKEN}", rows(2))
    (save(f"out/broken {TOKEN}", rows(2)) / "trainer_state.json").write_text("{")
    done = cli(arguments[0], "out", *arguments[1:], "--debug")
    assert (done.returncode, TOKEN[-16:] in done.stdout + done.stderr) == (1, False)


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("has_moved", [False, True])
def test_what_an_earlier_release_masked_too_eagerly_is_mended_in_the_same_run(store, has_moved):
    unpack_released("overmasked")
    for file in Path("job").iterdir():
        fsspec.filesystem("memory").pipe(f"/jobs/job/{file.name}", file.read_bytes())
    job = "job" if has_moved else "memory://jobs/job"
    assert outcomes(trainer_sync.verify(job, store, files=True)) == ["different"]
    assert outcomes(trainer_sync.push(job, store, files=True, tags={"motto": ANSWER})) == ["extended"]
    assert outcomes(trainer_sync.push(job, store, files=True)) == ["unchanged"]
    assert outcomes(trainer_sync.verify(job, store, files=True)) == ["identical"]

    trainer_sync.push(store.replace("mlflow:", "mlflow:sqlite:///"), "parquet:back", all=True, match="job")
    [run] = trainer_sync.read("parquet:back")
    assert (run.params["eos_token"], "en_XX" in str(run.params["data"])) == ("<|im_end|>", True)
    assert (run.params["hub_token"], run.tags["motto"], run.texts[0].value) == ("<HUB_TOKEN>", ANSWER, ANSWER)
    [copy] = Path("back").rglob("predictions.jsonl")
    assert copy.read_bytes() == Path("job/predictions.jsonl").read_bytes()


@pytest.mark.parametrize("store", STORES)
def test_text_and_a_console_that_an_earlier_release_masked_are_mended(store):
    unpack_released("overmasked")
    assert outcomes(trainer_sync.remove("parquet:rich", store, dry_run=True)) == ["removed"]
    assert outcomes(trainer_sync.verify("parquet:rich", store, all=True)) == ["different"]
    assert outcomes(trainer_sync.push("parquet:rich", store, all=True)) == ["extended"]
    assert trainer_sync.verify("parquet:rich", store, all=True).verdicts[0].everything
    shutil.rmtree("job")
    trainer_sync.push(store.replace("mlflow:", "mlflow:sqlite:///"), "parquet:back", all=True, match="rich-job")
    contents = [path.read_bytes() for path in Path("back/_files").rglob("*") if path.is_file()]
    assert (ANSWER.encode() in contents, f"{ANSWER}\n".encode() in contents) == (True, True)
    assert outcomes(trainer_sync.remove("parquet:rich", store)) == ["removed"]
