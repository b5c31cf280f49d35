"""What searching for secrets costs, as a push with masking beside one with --no-mask."""

import gzip
import json
import random
import shutil
import zipfile
from pathlib import Path

from benchmarks.assets import FILE_BYTES, IMAGES, make_archive
from benchmarks.harness import Cost, Megabytes, make_console, median, ours

TEXT_BYTES, LEAST_RATE = 5 * 10**8, 10**8
BOMB_BYTES = 2**32


def _push(source, *flags):
    shutil.rmtree("out", ignore_errors=True)
    return ours("push", f"parquet:{source}", "--to", "parquet:out", "--all", *flags)


def _both(source, repeats):
    """In turns, since the machine's speed changes."""
    pairs = [(_push(source, "--no-mask"), _push(source)) for _ in range(repeats)]
    return tuple(median(costs) for costs in zip(*pairs, strict=True))


def _repeated(path, content):
    with path.open("wb") as file:
        file.writelines([content] * (TEXT_BYTES // len(content) + 1))


def _texts():
    make_console("console", 10**7, 10)
    yield "a console log", "train.log", Path("console").read_bytes()
    rng = random.Random(0)
    records = (
        {"id": rng.randbytes(16).hex(), "predicted_token": "Paris", "text": "The key is to pass. " * rng.randrange(20)}
        for _ in range(20_000)
    )
    yield "JSON lines", "records.jsonl", "".join(json.dumps(record) + "\n" for record in records).encode()
    sources = sorted(Path(json.__file__).parent.parent.glob("*.py"))
    yield "Python code", "library.py", b"".join(path.read_bytes() for path in sources)


def secrets():
    files = make_archive("texts", 0, 0)
    for title, name, content in _texts():
        _repeated(files / name, content)
        plain, masked = _both("texts", 3)
        extra = Cost(masked.seconds - plain.seconds, masked.megabytes)
        yield f"searching 500 MB of {title} / at 100 MB a second", Cost(TEXT_BYTES / LEAST_RATE, 0), extra, 1
        (files / name).unlink()
    yield "the memory for that / with `--no-mask`", plain, masked, Megabytes(300)

    with gzip.open(files / "zeros.gz", "wb", 1) as stream:
        stream.writelines([bytes(2**24)] * (BOMB_BYTES // 2**24))
    archive = zipfile.ZipFile(files / "zeros.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("zeros", "w", force_zip64=True) as member:
        member.writelines([bytes(2**24)] * (BOMB_BYTES // 2**24))
    plain, masked = _push("texts", "--no-mask"), _push("texts")
    assert masked.output.count("held back") and not list(Path("out").rglob("zeros.*"))
    yield "holding back two archives of 4 GiB of zeros / copying them", plain, masked, None

    shutil.rmtree("run")
    make_archive("archive", IMAGES, FILE_BYTES)
    yield "10,000 images and a 2 GB file / with `--no-mask`", *_both("archive", 3), 0.8
