"""Divides params, tags and points into parts that one `log_batch` takes."""

from collections.abc import Iterator, Mapping

from .store import Points


def batches(entries: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Params or tags in parts that fit a request: 100 entries, and well under 1 MB even when escaped."""
    batch: dict[str, str] = {}
    size = 0
    for name, value in entries.items():
        cost = len(name + value) * (2 if (name + value).isascii() else 12)
        if batch and (len(batch) == 100 or size + cost > 800_000):
            yield batch
            batch = {}
            size = 0
        batch[name] = value
        size += cost
    if batch:
        yield batch


def metric_batches(metrics: Mapping[str, Points], most: int = 1000) -> Iterator[list[tuple[str, float, int, int]]]:
    """(key, value, time, step) in parts that fit a request, each metric's points in their order."""
    batch: list[tuple[str, float, int, int]] = []
    size = 0
    for name, (steps, times, values) in metrics.items():
        cost = 100 + len(name) * (1 if name.isascii() else 12)
        for point in zip(values.tolist(), times.tolist(), steps.tolist(), strict=True):
            if len(batch) == most or size + cost > 900_000:
                yield batch
                batch = []
                size = 0
            batch.append((name, *point))
            size += cost
    if batch:
        yield batch
