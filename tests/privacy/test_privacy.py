"""The rule: secrets are masked wherever they hide, and what only resembles one is left alone."""

import base64
import bz2
import gzip
import io
import json
import lzma
import marshal
import pickle
import random
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import trainer_sync
from tests import credentials
from tests.support import rows, save
from trainer_sync.privacy import binaries, blocks, mask, reread_credentials, same_but_for_masks, scrub, scrub_url
from trainer_sync.privacy.files import masked_content
from trainer_sync.privacy.kinds import HeldBack, Kind, kind_of_file

SECRET = "Qsame7x9Kp2mT7vB4nR8"
TOKEN = credentials.TOKENS["Hugging Face"](random.Random(0))


def masked(content, path="notes.txt"):
    Path("original").write_bytes(content)
    kind = kind_of_file(path)
    copy, has_changed = masked_content(Path("original"), Path(), path=path, kind=kind, has_columns=kind > Kind.DATA)
    assert Path("original").read_bytes() == content
    assert (copy.stat().st_size, has_changed) == (len(content), copy.read_bytes() != content)
    return copy.read_bytes()


def shows(secret, text):
    """Whether any eight characters of it in a row are left."""
    return any(secret[at : at + 8] in text for at in range(max(len(secret) - 7, 1)))


def test_no_planted_credential_is_left_and_masking_again_changes_nothing():
    planted = list(credentials.planted(random.Random(1)))
    assert len(planted) > 800
    leaks = []
    for path, text, secret in planted:
        once = masked(f"{text}\n".encode(), path)
        in_a_param = scrub(text) if kind_of_file(path) is Kind.SETTINGS and "secrets" not in path else ""
        if shows(secret, once.decode() + in_a_param) or masked(once, path) != once:
            leaks.append(f"{path}: {once}")
    assert not leaks, "\n".join(leaks)


@pytest.mark.parametrize("name", credentials.NAMES)
def test_a_name_makes_a_secret_alike_in_params_flags_and_text(name):
    params = {
        name: SECRET,
        "deep": [{"inner": {name: [SECRET]}}, {name: {"value": SECRET}}, {"name": name, "value": SECRET}],
        "argv": ["a.py", f"--{name}", SECRET, "--lr", "1"],
        "command": f"a.py {name}={SECRET} seed=2",
    }
    once = mask(params)
    assert "same" not in str(once)
    assert (once["argv"], once["command"]) == (["a.py", f"--{name}", "***", "--lr", "1"], f"a.py {name}=*** seed=2")
    assert mask(once) == once


@pytest.mark.parametrize("form", credentials.LOGINS)
def test_a_login_is_masked_in_a_param(form):
    assert "same" not in str(mask({"fetch": form % SECRET}))


def test_a_command_that_is_kept_as_a_list_loses_its_login():
    assert mask({"fetch": ["curl", "-u", "me:sesame", "a"]}) == {"fetch": ["curl", "-u", "me:***", "a"]}
    assert mask({"argv": ["--password=open sesame", "a"]}) == {"argv": ["--password=***", "a"]}


def test_what_a_tracker_has_flattened_or_made_text_of_is_masked_too():
    flat = {"argv.0": "--api_key", "argv.1": SECRET, "env.0.name": "HF_TOKEN", "env.0.value": SECRET}
    texts = {"api_keys": str(["a", SECRET]), "client": str({"auth": ["me", SECRET]}), "wandb_login": SECRET}
    texts |= {"use_wandb": SECRET, "db": {"pass": "sesame"}, "opts": ["WANDB.API_KEY", SECRET], "sk": SECRET}
    assert "same" not in str(mask(flat | texts))


def test_a_pickle_with_a_list_of_keys_is_held_back_and_one_with_ids_is_not():
    assert masked(ids := pickle.dumps([{"token": credentials.DIGEST}]), "infos.pkl") == ids
    for secret in ({"api_keys": [SECRET]}, {"wandb": {"project": "a", "key": SECRET}}, ["a.py", "--wandb_key", SECRET]):
        with pytest.raises(HeldBack):
            masked(pickle.dumps(secret), "last.pkl")


def test_settings_in_an_array_and_a_key_in_compiled_code_are_held_back():
    def saved(key):
        np.save(file := io.BytesIO(), {"wandb_api_key": key})
        return file.getvalue()

    def compiled(key):
        return marshal.dumps(compile(f"os.environ['SOME_API_KEY'] = {key!r}", "a.py", "exec"))

    for path, make in (("args.npy", saved), ("a.pyc", compiled)):
        assert masked(clean := make(None), path) == clean
        with pytest.raises(HeldBack):
            masked(make(SECRET * 2), path)


def test_a_weak_password_is_a_secret_too():
    assert mask({"password": 1234, "hub_token": "sesame"}) == {"password": "<PASSWORD>", "hub_token": "<HUB_TOKEN>"}


def test_a_credential_of_this_process_is_masked_without_a_name(monkeypatch):
    saved = SECRET[::-1]
    Path("netrc").write_text(f"machine api.wandb.ai login user password {saved}")
    for name, value in {"SOME_SERVICE_TOKEN": SECRET, "NETRC": "netrc", "DB_PASSWORD": "learning_rate"}.items():
        monkeypatch.setenv(name, value)
    text = f"{SECRET} {saved} learning_rate"
    reread_credentials()
    assert masked(text.encode(), "predictions.txt") == f"{'x' * 20} {'x' * 20} learning_rate".encode()
    assert scrub(text) == "*** *** learning_rate"


def test_ordinary_settings_are_kept_in_params_and_in_files():
    settings = credentials.SETTINGS
    assert mask(settings) == settings
    flags = " ".join(f"--{name} {value}" for name, value in settings.items())
    for path, text in (("config.json", json.dumps(settings)), ("a.yaml", yaml.safe_dump(settings)), ("a.sh", flags)):
        assert masked(text.encode(), path).decode() == text


@pytest.mark.parametrize(("path", "text"), credentials.ORDINARY)
def test_an_ordinary_file_is_kept(path, text):
    assert masked(text.encode(), path).decode() == text


def test_noise_and_its_base64_hold_no_secret():
    noise = random.Random(2).randbytes(2**22)
    assert masked(noise, "weights.bin") == noise
    assert masked(encoded := base64.b64encode(noise), "train.ipynb") == encoded


def test_a_masked_file_still_parses():
    settings = {"api_key": SECRET, "password": 123456, "lr": 0.1}
    hidden = {"api_key": "x" * 20, "password": 999999, "lr": 0.1}
    assert json.loads(masked(json.dumps(settings).encode(), "config.json")) == hidden
    assert yaml.safe_load(masked(yaml.safe_dump(settings).encode(), "a.yaml")) == hidden


def test_every_kind_of_token_is_masked_in_a_short_text():
    rng = random.Random(3)
    for make in credentials.TOKENS.values():
        assert {scrub(f"see {make(rng)}", Kind.DATA) for _ in range(200)} == {"see ***"}


def test_a_long_text_is_masked_as_its_lines_are_alone():
    lines = [f"{text}\n".encode() for path, text, _ in credentials.planted(random.Random(4)) if path == "run.sh"]
    filler = b"step 1, loss 0.5\n" * 600
    assert masked(filler.join(lines), "run.sh") == filler.join(masked(line, "run.sh") for line in lines)


def test_two_names_with_tokens_stay_two_names():
    other = credentials.TOKENS["Hugging Face"](random.Random(1))
    names = mask({TOKEN: 1, other: 2})
    assert (sorted(names.values()), "hf_" in str(names)) == ([1, 2], False)


def test_a_secret_is_found_wherever_the_blocks_of_a_large_file_meet(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 128)
    monkeypatch.setattr(blocks, "OVERLAP", 96)
    for lead in range(400):
        text = f"{' ' * lead}api_key={SECRET} cache_key={SECRET} {TOKEN} end"
        hidden = text.replace(SECRET, "x" * 20, 1).replace(TOKEN, "x" * len(TOKEN))
        assert masked(text.encode()).decode() == hidden
        with pytest.raises(HeldBack):
            masked(bytes(lead + 1) + TOKEN.encode() + bytes(300), "a.bin")


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        info = tarfile.TarInfo(name)
        info.size = len(content)
        archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def as_parquet(text):
    pq.write_table(pa.table({"answer": ["a", text]}), file := io.BytesIO(), compression="zstd")
    return file.getvalue()


PACKINGS = {
    **{f"args{n}.pkl": lambda text, n=n: pickle.dumps({"hub_token": text}, n) for n in (0, 2, 5)},
    "sft_args.bin": lambda text: zipped({"a/data.pkl": pickle.dumps({"hub_token": text}, 2)}, zipfile.ZIP_STORED),
    "model.joblib": lambda text: zlib.compress(pickle.dumps({"note": text})),
    "code.zip": lambda text: zipped({".env": f"HF_TOKEN={text}\n"}),
    "called.txt": lambda text: zipped({"a": text * 3}),
    "code.tar.gz": lambda text: tarred("inner.zip", zipped({"a.py": text})),
    "names.zip": lambda text: zipped({f"{text}.txt": ""}),
    "out.log.gz": lambda text: gzip.compress(text.encode()),
    "out.bz2": lambda text: bz2.compress(text.encode()),
    "out.xz": lambda text: lzma.compress(text.encode()),
    "answers.parquet": as_parquet,
    "plot.png": lambda text: b"\x89PNG\r\n\x1a\n\0\0\0\x25tEXtcommand\0" + text.encode(),
}


@pytest.mark.parametrize("path", PACKINGS)
def test_a_binary_is_held_back_with_a_token_and_unchanged_without(path):
    assert masked(clean := PACKINGS[path](""), path) == clean
    with pytest.raises(HeldBack, match="has a secret") as raised:
        masked(PACKINGS[path](TOKEN), path)
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_of_settings_is_held_back_for_any_real_password(protocol):
    harmless = pickle.dumps(credentials.SETTINGS | {"password": None, "user": "me"}, protocol)
    assert masked(harmless, "args.pkl") == harmless
    for secret in ({"password": "sesame"}, {"some_token": SECRET}):
        with pytest.raises(HeldBack):
            masked(pickle.dumps(secret | {"lr": 1}, protocol), "args.pkl")


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("home/.netrc", b"machine a", "credentials file"),
        ("wandb_key.txt", f"{SECRET}\n".encode(), "credentials file"),
        ("code.zip", zipped({"home/.ssh/id_rsa": "a"}), "credentials file"),
        ("code.zip", zipped({"a": "b" * 99})[:60], "cannot be unpacked"),
        ("code.tar.zst", b"\x28\xb5\x2f\xfd\0", "Zstandard"),
        ("zeros.gz", gzip.compress(bytes(2**22)), "expands"),
        ("zeros.zip", zipped({"a": bytes(2**22)}), "expands"),
    ],
    ids=range(7),
)
def test_what_cannot_be_searched_is_held_back_with_the_cause(path, content, cause, monkeypatch):
    monkeypatch.setattr(binaries, "LEAST_LIMIT", 2**20)
    with pytest.raises(HeldBack, match=cause):
        masked(content, path)


def test_archives_inside_archives_end_at_a_depth():
    content = b"a"
    for _ in range(binaries.DEEPEST + 1):
        content = gzip.compress(content)
    with pytest.raises(HeldBack, match="deep"):
        masked(content, "a.gz")


@pytest.mark.parametrize("uri", [*(f"http://me:Qa{mark}Qb" for mark in "/?#\\"), "postgresql://me:Qa@Qb"])
def test_a_password_that_a_client_would_take_for_the_host_is_refused_and_no_part_is_shown(uri):
    with pytest.raises(trainer_sync.UsageError, match=r"://\*\*\*@127.0.0.1:9/db has .* Write it as %") as raised:
        trainer_sync.push(save("out", rows(1)), f"mlflow:{uri}@127.0.0.1:9/db")
    assert "Q" not in str(raised.value)


def test_a_url_keeps_its_path():
    assert scrub_url(f"https://me:a/b@host/token=a/x?v=1&sig={SECRET}") == "https://***@host/token=a/x?v=1&sig=***"


@pytest.mark.parametrize(
    ("name", "stored", "read", "same"),
    [
        ("data.reward_fn_key", "<REWARD_FN_KEY>", "data_source", True),
        ("db_pass", "sesame", "<DB_PASS>", True),
        ("data", "{'video_key': '<VIDEO_KEY>', 'n': 1}", {"video_key": None, "n": 1}, True),
        ("data", "{'video_key': '<VIDEO_KEY>', 'n': 1}", {"video_key": "videos", "n": 2}, False),
        ("argv", ["--hub_token", "sesame"], ["--hub_token", "***"], True),
        ("command", "--video_key *** --lr 1", "--video_key videos --lr 1", True),
        ("command", "--video_key *** --lr 1", "--video_key videos --lr 2", False),
        ("reward_fn_key", "source", "data_source", False),
        ("marker", "<MARKER>", "<END>", False),
    ],
)
def test_a_value_that_was_masked_differently_is_the_same_value(name, stored, read, same):
    assert same_but_for_masks(name, stored, read) == same_but_for_masks(name, read, stored) == same
