"""A source run with assets of every kind, made without any tracker's library."""

import base64
import shutil
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

from ..model import ASSETS, INDEX, Asset, IndexLine, as_bytes, as_json, index_file


def png(shade: int) -> bytes:
    """One grey pixel."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(bytes([0, shade])),
        b"IEND",
    )
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def wav(level: int) -> bytes:
    header = struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", 44, b"WAVE", b"fmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", 8)
    return header + bytes([level]) * 8


def every_kind(last_step: int) -> list[Asset]:
    """What a run has logged up to a step. Some names and cells are those that trackers stumble over."""
    steps = range(1, last_step + 1)
    start = 1_700_000_000_000
    assets = []
    for step in steps:
        picture = {"_type": "image", "format": "png", "base64": base64.b64encode(png(step)).decode()}
        table = {"columns": ["prompt", "reward", "image"], "data": [["a|b\n<script>", step / 3, picture]]}
        for kind, name, position, content, details in (
            ("images", "samples/grid", 0, png(10 + step), {"format": "png", "caption": f"step {step}"}),
            ("images", "samples/grid", 1, png(20 + step), {"format": "png"}),
            ("images", "a+b", 0, png(30 + step), {"format": "png"}),
            ("images", "a~b", 0, png(40 + step), {"format": "png"}),
            ("images", "../../up", 0, png(50 + step), {"format": "png"}),
            ("audio", "speech", 0, wav(step), {"format": "wav"}),
            ("video", "rollout", 0, b"\0\0\0\x18ftypmp42" + bytes([step]), {"format": "mp4"}),
            ("tables", "completions", 0, as_json(table), {}),
            ("histograms", "weights", 0, as_json({"buckets": [[-1.0, 0.1, 3.0], [0.1, step + 1.0, 5.0]]}), {}),
            ("text", "answer", 0, f"奖励 {step}".encode(), {}),
            ("text", "report", 0, f"<h1>{step}</h1>".encode(), {"format": "html"}),
        ):
            fields = {"step": step, "position": position, "time_ms": start + 1000 * step, "details": details}
            assets.append(Asset.of(content, kind=kind, name=name, **fields))
    samples = {"times_ms": [start + 1000 * step for step in steps], "values": [step + 0.1 for step in steps]}
    model: dict[str, object] = {
        "type": "model",
        "description": None,
        "metadata": {},
        "aliases": ["best"],
        "references": {},
    }
    return [
        *assets,
        Asset.of(as_json(samples), kind="system", name="gpu.0.gpu", details={"naming": "wandb"}),
        Asset.of("".join(f"step {step}\n" for step in steps).encode(), kind="console", name="stdout"),
        Asset.of(as_json(model), kind="artifacts", name="adapter:v0", details={"form": "artifact"}),
        Asset.of(b"\0weights", kind="artifacts", name="adapter:v0/weights/adapter.bin"),
    ]


def attach(files: Path, assets: Iterable[Asset]) -> None:
    """Store the assets among the files of a run that trainer-sync has pushed."""
    shutil.rmtree(files / ASSETS, ignore_errors=True)
    (files / ASSETS).mkdir(parents=True)
    entries = []
    for asset in assets:
        file = f"{ASSETS}/{asset.version}"
        (files / file).write_bytes(as_bytes(asset.fetch(files)))
        entries.append(
            IndexLine(*asset.identity, asset.time_ms, asset.details, asset.size, asset.version, asset.version, file)
        )
    (files / INDEX).write_bytes(index_file(entries))
