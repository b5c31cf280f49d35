"""Chooses runs by `--where`, `--status` and `--since`. No I/O."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple

from ...errors import UsageError
from ...model import Run
from ...model.values import comparable
from ...options import Options
from ...patterns import lazy_pattern
from ..discover import matches

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = lazy_pattern(
    r"""(?P<key>[^<>=!]++)(?P<sign><=|>=|!=|==|[<>=])\s*+"""
    r"""(?:(?P<quote>["'])(?P<text>.*?)(?P=quote)|(?P<word>[^\s"'<>=]++))"""
    r"(?:\s++(?i:and)\s++(?=\S)|\s*+\Z)"
)


class Condition(NamedTuple):
    key: str
    sign: str
    value: str
    is_quoted: bool

    def holds(self, values: dict[str, Any]) -> bool:
        if self.key not in values:
            return False
        text = str(values[self.key])
        actual = comparable(values[self.key])
        wanted = comparable(self.value)
        if self.sign in _ORDERS:
            return not isinstance(actual, str) and bool(_ORDERS[self.sign](actual, wanted))
        equal = text == self.value if self.is_quoted else actual == wanted or matches(text, [self.value])
        return equal != (self.sign == "!=")


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[Condition, ...]:
    parsed: list[Condition] = []
    at = 0
    while at < len(text) or not parsed:
        if not (part := _CONDITION.match(text, at)) or not part["key"].strip():
            raise UsageError(
                f"--where cannot read {text!r}. It takes a key, one of = != < <= > >=, and a value, all in quotes for "
                "the shell: --where 'learning_rate<1e-4 and bf16=true'. There is no `or`, and text with spaces needs "
                "quotes of its own."
            )
        value = part["word"] or part["text"]
        if part["sign"] in _ORDERS and isinstance(comparable(value), str):
            raise UsageError(f"--where {text!r}: {part['sign']} compares numbers, and {value!r} is not a number.")
        parsed.append(Condition(part["key"].strip(), part["sign"], value, bool(part["quote"])))
        at = part.end()
    return tuple(parsed)


def conditions(options: Options) -> list[Condition]:
    return [condition for text in options.where for condition in _parsed(text)]


def params_and_tags(run: Run) -> dict[str, Any]:
    """Every key that a condition may name. A param goes before a tag of its name."""
    params = run.params | run.replace(trainer=False).flat_params
    named = {f"tags.{key}": value for key, value in run.tags.items()} | {
        f"params.{key}": value for key, value in params.items()
    }
    return run.tags | params | named


def last_activity_ms(run: Run) -> int:
    return max(run.start_ms or 0, run.end_ms or 0, int(run.history.times_ms.max(initial=0)))


def is_chosen(run: Run, options: Options) -> bool:
    if options.status and run.status not in options.statuses:
        return False
    if options.since and last_activity_ms(run) < options.since.timestamp() * 1000:
        return False
    values = params_and_tags(run) if options.where else {}
    return all(condition.holds(values) for condition in conditions(options))
