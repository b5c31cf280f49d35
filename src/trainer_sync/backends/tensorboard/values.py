"""The images, clips, histograms, texts and tables in a summary's value.

There are two encodings: PyTorch, tensorboardX and TensorFlow 1 have a field for each kind, and TensorFlow 2 writes a
tensor with a plugin's name.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...model import as_json
from ...model.asset import Kind
from ...patterns import lazy_pattern

_STRING = 7
_NUMBERS = {1: ("<f4", "float_val"), 2: ("<f8", "double_val")}
_SIGNATURES = lazy_pattern(
    rb"(?P<png>\x89PNG)|(?P<jpg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<bmp>BM)|RIFF....(?:(?P<wav>WAVE)|(?P<webp>WEBP))",
    re.DOTALL,
)
_MARKDOWN = lazy_pattern(r"[\n\r\t<>&*`\[\\]|(?<![^\W_])_|_(?![^\W_])|^(?:\s|#|~~~|[-+] |-{3}|\d+\. )")


class Part(NamedTuple):
    kind: Kind
    size: int
    """Of a table or a histogram, the size in the event file."""
    details: dict[str, Any]
    content: Callable[[], bytes]


def file_format(data: bytes) -> str | None:
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


def fenced(cell: str) -> str:
    """TensorBoard renders each cell as Markdown, which swallows stars, line ends and tags."""
    if not _MARKDOWN.search(cell):
        return cell
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", cell))])
    return f"{fence}\n{cell}\n{fence}"


def _unfenced(cell: str) -> str:
    return cell.partition("\n")[2].rpartition("\n")[0] if cell.startswith("```") else cell


def _media(kind: Kind, data: bytes, caption: str) -> Part:
    details = {"format": file_format(data), "caption": caption}
    return Part(kind, len(data), {name: value for name, value in details.items() if value}, lambda: data)


def _limits_as_buckets(histogram: Any) -> bytes:
    """As TensorBoard shows them: without the empty buckets at the ends, and between the least and greatest value."""
    filled = np.flatnonzero(histogram.bucket)
    first, last = (int(filled[0]), int(filled[-1])) if len(filled) else (0, -1)
    edges = [histogram.min, *histogram.bucket_limit[first:last], histogram.max]
    return as_json({"buckets": list(zip(edges, edges[1:], histogram.bucket[first : last + 1], strict=False))})


def _tensor_as_buckets(tensor: Any) -> bytes:
    layout, listed = _NUMBERS[tensor.dtype]
    numbers = np.frombuffer(tensor.tensor_content, layout) if tensor.tensor_content else getattr(tensor, listed)
    return as_json({"buckets": np.array(numbers, np.float64).reshape(-1, 3).tolist()})


def _table(tensor: Any, width: int, literal: bool) -> bytes:
    cells = [cell.decode(errors="replace") for cell in tensor.string_val]
    cells = list(map(_unfenced, cells)) if literal else cells
    rows = [cells[start : start + width] for start in range(0, len(cells), width)]
    return as_json({"columns": rows[0], "data": rows[1:]})


def parts(value: Any, plugin: str, caption: str = "", *, literal: bool = False) -> list[Part] | None:
    """The assets in a value, or None if it is of no known kind. A `literal` table's cells were `fenced`."""
    field = value.WhichOneof("value")
    if field == "image":
        return [_media("images", value.image.encoded_image_string, caption)]
    if field == "audio":
        return [_media("audio", value.audio.encoded_audio_string, caption)]
    if field == "histo":
        if len(value.histo.bucket) != len(value.histo.bucket_limit):
            return None
        sums = {name: total for name in ("sum", "sum_squares") if math.isfinite(total := getattr(value.histo, name))}
        return [Part("histograms", value.ByteSize(), sums, partial(_limits_as_buckets, value.histo))]
    return _tensor_parts(value, plugin, caption, literal)


def _tensor_parts(value: Any, plugin: str, caption: str, literal: bool) -> list[Part] | None:
    tensor = value.tensor
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    if plugin == "histograms" and tensor.dtype in _NUMBERS and shape[1:] == [3]:
        return [Part("histograms", value.ByteSize(), {}, partial(_tensor_as_buckets, tensor))]
    if tensor.dtype != _STRING:
        return None
    strings = tensor.string_val
    if plugin == "images":  # the first two are the width and the height
        return [_media("images", data, caption) for data in strings[2:]]
    if plugin == "audio" and shape[1:] == [2]:
        clips = zip(strings[::2], strings[1::2], strict=False)
        return [_media("audio", data, label.decode(errors="replace") or caption) for data, label in clips]
    if plugin == "text":
        return _text_parts(value, shape, literal)
    return None


def _text_parts(value: Any, shape: list[int], literal: bool) -> list[Part] | None:
    """A tensor of strings is a table if it has two dimensions."""
    strings = value.tensor.string_val
    if len(shape) < 2:
        return [Part("text", len(text), {}, partial(bytes, text)) for text in strings]
    if len(shape) > 2 or shape[0] * shape[1] != len(strings) or min(shape) < 0:
        return None
    if not strings:
        return []
    details = {} if literal else {"markdown": True}
    return [Part("tables", value.ByteSize(), details, partial(_table, value.tensor, shape[1], literal))]
