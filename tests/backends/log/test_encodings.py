"""A file gives the same result in every encoding that people's programs save it in."""

import json
import random

import pytest

import trainer_sync
from tests.consoles import put
from tests.privacy.test_privacy import SECRET, TOKEN, masked
from tests.support import rows
from trainer_sync import TrainerSyncError
from trainer_sync.storage import as_text, as_utf8, place
from trainer_sync.toolkit.yamlfile import read_settings

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-be", "cp1252"]
every_encoding = pytest.mark.parametrize("encoding", ENCODINGS)


def saved(text, encoding):
    mark = "\ufeff" if encoding.endswith("-be") else ""
    return (mark + text).encode(encoding)


@every_encoding
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "step;loss;GPU °C\r\n1;0,5;60\r\n2;0,4;61\r\n"),
        ("a.jsonl", '{"step": 1, "loss": 0.5, "GPU °C": 60}\n{"step": 2, "loss": 0.4, "GPU °C": 61}\n'),
    ],
)
def test_a_log_keeps_its_names(name, text, encoding):
    [run] = trainer_sync.read(put(name, saved(text, encoding)))
    assert run.history.curve("GPU °C")[1].tolist() == [60, 61]


@every_encoding
def test_a_state_and_yaml_keep_their_text(encoding):
    state = json.dumps({"log_history": [row | {"précision": 0.5} for row in rows(3)]}, ensure_ascii=False)
    [run] = trainer_sync.read(put("state.txt", saved(state, encoding)))
    assert "train/précision" in run.history.series
    assert read_settings(place(put("args.yaml", saved("name: Größe\r\n", encoding)))) == {"name": "Größe"}


def test_utf_16_without_its_mark_is_refused_by_name():
    with pytest.raises(TrainerSyncError, match="UTF-16 without a byte order mark"):
        trainer_sync.read(put("state.json", json.dumps({"log_history": rows(3)}).encode("utf-16-le")))


def test_no_text_in_utf_8_is_taken_for_another_encoding():
    pick, words = random.Random(0), [*"éßµ°€→✓█损失тΔ🚀✅\u200b", "loss", " ", "\n", "0.5", "_", "\x1b[0m"]
    for _ in range(1000):
        text = "".join(pick.choices(words, k=pick.choice([1, 2, 3, 10])))
        assert as_text(text.encode()) == as_text(text.encode("utf-8-sig")) == text


def test_a_console_stays_utf_8_wherever_it_is_cut():
    console = "\r 50%|███▏  | 1/2\n{'précision': 0.5}\n".encode() * 3
    for at in range(len(console)):
        for content in (console[:at], console[at:], b"\0" * 64 + console[at:], console + console[:at] + b"\n"):
            assert b"".join(as_utf8([content])) == content
        assert b"".join(as_utf8([console[:at], console[at:]])) == console


def test_the_first_accent_may_come_late_and_powershell_may_append():
    assert b"".join(as_utf8([b"1,2\n", b"3,4\n", "5,été\n".encode("cp1252")])).decode() == "1,2\n3,4\n5,été\n"
    assert as_text(b"one\n" + "two é\n".encode("utf-16")) == "one\ntwo é\n"


@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-16-le"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("output.log", f"été\r\napi_key: {SECRET}\r\n{TOKEN}\r\nfin\r\n"),
        ("users.csv", f"année;api_key\r\n1;{SECRET}\r\n"),
    ],
)
def test_a_secret_is_masked(name, text, encoding):
    hidden = text.replace(SECRET, "x" * len(SECRET)).replace(TOKEN, "x" * len(TOKEN))
    assert masked(saved(text, encoding), name) == saved(hidden, encoding)


@pytest.mark.parametrize(("name", "before"), [("job.o12", b""), ("train.log", b"odd")])
def test_a_secret_is_masked_in_what_powershell_writes_or_appends(name, before):
    content = before + f"login {TOKEN}\r\n".encode("utf-16")
    assert masked(content, name) == before + f"login {'x' * len(TOKEN)}\r\n".encode("utf-16")
