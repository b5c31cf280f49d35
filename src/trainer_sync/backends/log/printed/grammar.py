"""The grammar of a printed row: counters, and names with numbers. It reads a line's template, and never its numbers.

In the text that is parsed, the n-th number is the n-th private character of Unicode. So it survives any cut.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from ....patterns import lazy_pattern
from ....toolkit.conventions import is_measurement
from ....toolkit.readers import unused_name
from ..presets import Preset
from ..vocabulary import EPOCH_WORDS, RESULT, STEP_WORDS, is_evaluation, is_schedule, is_split, split_of, step_word_rank
from .numbers import MARK

MAX_ROW_BYTES = 2**16
FIRST_SLOT = 0xE000
_MOST_SLOTS = 0x1900
SLOT = lazy_pattern(r"[\ue000-\uf8ff]")
EPOCH_WORD = "epoch"
UNNAMED = ""
_MOST_WORDS = 7
_MOST_REPEATS = 32
_CUT = "\n"
"""Stands where something was taken out, so that no name reaches across."""


def _compiled(pattern: str) -> re.Pattern[str]:
    """`#` is a number."""
    return lazy_pattern(pattern.replace("#", SLOT.pattern), re.IGNORECASE)


_PREFIX = _compiled(
    r"#([-/.])#\1#|#:#:#(,#)?|[\w./-]{0,80}\.(py|cc|cpp|lua)\b(\W{1,2}(line\W{1,2})?#)?|\b(ip|line)[=: ]{1,2}#"
    r"|(?-i:\b(INFO|DEBUG|WARNING|WARN|CRITICAL|NOTICE)\b(:[\w.]{1,60}:)?|^[IW]# )"
    r"|\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun) \w{3} +#|\[#/#(?= #:#)|(?<=\[)[\w./-]{1,80}:#:\w{1,80}(?=\])"
    r"|(?<![\w.])[\w.]{1,80}:[\w<>]{1,80}:#(?= - )"
)
_TQDM = _compiled(
    r"(#%\|[^|]{0,400}\| *(?P<done>#)/(?P<total>#)|#it) \[#:(?P<tail>[^\[\]]{0,2000}(\[[^\]]*\][^\[\]]*)?)\]?"
)
_KERAS = _compiled(
    r"^\s*(?P<done>#)/(?P<total>#) *(\[[=>. ]{5,80}\]|━{5,80}|(?=- #m?s ))(?P<eta> - ETA: \S+)?( -)?( (?P<seconds>#)s)?"
    r"(( -)? #\w{1,2}/(step|epoch|sample))*"
)
_WHOLE = r"#(?:[,_]#){0,4}"
"""Perhaps with its thousands set apart."""
_AFTER_WORD = (
    r"""["']?(?:\((?P<remark>\w{2,10})\))?[\s:=_-]{0,12}["'\[(\s]{0,12}"""
    rf"""(?P<count>{_WHOLE})(?![.:,_]#|%|[km]\b)"""
    rf"""(?:\s{{0,8}}(?:/|of|out of)\s{{0,8}}(?P<total>{_WHOLE}))?(?:\s*[\])])?"""
)
_FRACTION = rf"(?P<count>{_WHOLE})\s{{0,8}}(?:/|of)\s{{0,8}}(?P<total>{_WHOLE})"
_BATCH_AFTER_EPOCH = _compiled(
    rf"[\s,:|-]{{0,6}}(?:[\[(]\s*)?{_FRACTION}\s*(?:\(\s*#%\))?[\])]?(?: batches)?|\s*\[\s*(?P<alone>#)\]"
)
_BARE_PAIR = _compiled(r"\[\s*(?P<epoch>#)(?:/#)?\s*(?:,|\]\s*\[)\s*(?P<count>#)(?:/\s*(?P<total>#))?\]")
_BARE_FRACTION = _compiled(
    rf"\[\s*{_FRACTION}\s*(?:\(\s*#%\))?\]"
    r"|(?:^\s*|(?:(?<=train )|(?<=val )|(?<=valid )|(?<=test ))(?=#: )|^\[(?=#\]\t))"
    rf"(?P<first>{_WHOLE})(?:/{_WHOLE})?\]?(?=[:,|]?\s+\[?[a-z])"
)

_UNITS = r"%|[mnµu]?s|sec(?:ond)?s?|min(?:ute)?s?|m|h|hrs?|hours?|db|[kmgt]i?b|[kmgb]|x"
_RATE = r"[a-z.]{1,12}/[a-z]{1,12}\b"
_FIELD = _compiled(
    r"""(?P<separator>["']?\s{0,40}(?:\bis\b:?|[:=\uff1a]{1,2}|-+>|=>)\s{0,40}"""
    r"""|(?<=[^\s-])\s{1,40}(?=\S)|(?<=[\w%)]) - (?=#(?:[,\s]|$)))"""
    r"""(?:(?:tensor|array|np\.[a-z]{1,9}#?|tf\.Tensor)\(\[?|["'\[](?=\s*#\.?["'\]]))?\s*"""
    r"(?:(?P<number>#(?:(?:,#){1,4}(?!:)|\.e[-+]#)?)|(?<!of )(?P<word>[-+]?(?:nan|inf)(?=m?s\b|\b)))"
    r"(?:(?P<clock>:#|[hm] ?#[ms](?: ?#s)?)|(?P<ratio>(?:\s?/\s?#){1,255})(?:\s?(?:=\s?|\(\s*)(?P<share>#)%?\)?)?)?"
    rf"(?P<unit>\s?(?:{_RATE}(?!\s*[:=]|\s#)|(?:{_UNITS})(?![a-z_/@]|\s*[:=]|#)))?"
    r"(?:\s*\(\s*(?P<mean>#)%?\s*\)|\s*(?:±|\+/?-)\s*#%?|, (?:device|grad_fn|dtype|shape)=[^)]{0,200}\))?"
)
_IN_NAME = _compiled(
    r"(?<=[a-z])\s#(?=\s?[:=]\s*#)|(?<=\btop)\s#(?=\s[a-z])|(?<=@)#:#(?=[:=\s]+#)"
    r"|(?:(?<=\bthe)|(?<=\bon)|(?<=\bover))\s#(?=(?:\s[a-z]+){1,3}\s?[:=])"
)
_GLUED = _compiled(r"_|\.?[a-z]{3}")
_MESSAGE = _compiled(r"(?<=#)(?-i:\.?[A-Z][a-z]{3,}|\.?slurmstepd)")
_CREDENTIAL = _compiled(r"(?:password|passwd|api_?key)$")
_UNFINISHED = lazy_pattern(r"\b(the|on|of|at|for|with|by|in|over|after)$")
_LIST = _compiled(
    r"(?<!\w)(?P<name>[a-z]\w{0,40})(?:\s?[:=]\s?[\[(]|\s\[)(?P<items>(?:\s{0,8}(?:np\.float#\(#\)|#),?){1,256})\s?[\])]"
)
_WITH_CONDITIONS = _compiled(r"Average \w+ +\((?P<name>A[PR])\) @\[(?P<conditions>[^\]]{1,80})\] =")
_BEFORE_ITS_NAME = _compiled(rf"(?:^|[|,;\n(])\s*(?P<number>#) ?(?P<name>{_RATE})(?!\s*[:=]|\s#)")
_DELIMITER = lazy_pattern(r"""[,;|\t\n{}:="'<>*~!?\uff0c]|\s{2,}|\s[-/]+\s|--+|\.\.+|\.\s""")
_KEY = _compiled(
    r"(?<![a-z_])(?P<word>(?:local_)?rank|gpu|worker|proc(?:ess)?|pid|node|client|agent|task|fold|seed|trial|run|model"
    r"|stage|phase|layer|class|default|device)[\s:=_-]{0,3}(?P<number>#)(?:\s?/\s?#)?(?!\s?[mg]i?b|%|[\w./-])"
    r"|^\s*(?P<rank>#): (?=\s*\D)"
)
"""Says whose row it is."""
_NUMBERED_SPLIT = _compiled(r"\b(?:valid|val|dev|test|eval)_?#")
_TRAINERS_ROW = lazy_pattern(r"\{'(?!.*step': )[^{}]{0,4000}learning_rate': [^{}]{0,4000}'epoch': ")
"""Its step is in the bar beside it, so it is the other reader's."""
_OUTER_ROUND = _compiled(r"(?:global )?\bround[\s:=]{0,3}(#)(?:/#)?(?=.{1,40}\bepoch\W{1,4}#)")
_BEST = _compiled(r"\W*best epoch")
_TEST_SCORE = _compiled(r"(?P<name>\btest[ _][\w@ ]{1,30}?)\s*[:=]\s*(?P<number>#)")
_PROSE = _compiled(
    r"(?<![a-z_/])(from|to|did|not|was|has|have|will|since|into|than|sav(e|ed|ing)|load(ed|ing)|resum\w+|restor\w+"
    r"|improv\w+|(in|de)creased|reduc(ing)|stopp(ed|ing)|skipping|checkpoints?|ckpt|namespace|(?-i:ENV|ARG))(?![a-z_/])"
)
_NOT_THIS_ROW = _compiled(
    r"(?<![a-z_/])(best|lowest|highest|previous|max|min|last|next|start|warm.?up|num|total|n)\W*$"
)
_HEADING_WORDS = frozenset(
    [
        "train",
        "training",
        "start",
        "starting",
        "started",
        "begin",
        "beginning",
        "running",
        "run",
        "of",
        "on",
        "for",
        "now",
        "current",
    ]
)
_CELL = _compiled(r"(?P<number>#)(?:/#)?(?P<unit>%|[a-z]{1,2})?|(?P<word>[-+]?(?:nan|inf))|(?P<clock>#(?::#){1,2})")
_LENGTH = _compiled(r"(epoch|episode|step|iter|iteration|batche)s\W{0,40}#(?!\s*/)|batch\W{0,40}#\s*$")
"""A setting, where it stands alone."""


class Number(NamedTuple):
    """Which of the line's numbers, from the first to the last. Or else a word such as `nan`."""

    first: int = -1
    last: int = -1
    word: float = 0.0
    unit: str = ""
    """Or several, as in `m s`."""


class Counter(NamedTuple):
    word: str
    number: Number
    total: Number | None = None


Role = Literal["row", "draw", "heading", "split", "columns", "cells", "remark"]


class Layout(NamedTuple):
    """What the lines of one template are. Its names and its label may have numbers in them."""

    role: Role
    """`draw` is a progress bar with values. `heading` only announces an epoch, and `split` only an evaluation.
    `columns` is a table's header, and `cells` a row under it. A `remark`'s values have no place."""
    label: str = ""
    """The words before the first value."""
    split: str = ""
    counters: tuple[Counter, ...] = ()
    names: tuple[str, ...] = ()
    numbers: tuple[Number, ...] = ()
    is_glued: bool = False
    """Other text follows its last number at once, which may therefore be cut."""


def _slot(character: str) -> int:
    return ord(character) - FIRST_SLOT


def _counter(word: str, match: re.Match[str], group: str = "count") -> Counter:
    return Counter(word, _number(match[group]), _number(match["total"]) if match["total"] else None)


def _without(text: str, match: re.Match[str], instead: str = "") -> str:
    return f"{text[: match.start()]} {instead}{_CUT}{text[match.end() :]}"


@dataclass
class _Fields:
    names: list[str] = field(default_factory=list)
    numbers: list[Number] = field(default_factory=list)
    leading: str = ""
    is_glued: bool = False
    _section: str = ""
    """The latest word in the line that may speak for the names after it."""
    _spreads: bool = False

    def add(self, name: str, number: Number) -> str:
        self.names.append(unused_name(name, self.names))
        self.numbers.append(number)
        return self.names[-1]

    def in_section(self, name: str, before: str) -> str:
        """In `Train Loss | Acc | Val Loss | Acc`, the second `Acc` is `Val Acc`."""
        if self.names and 0 < len(words := _words(before)) < 4:
            self._section = words[-1]
            self._spreads = True
        if split_of(name):
            self._section = next(filter(is_split, _words(name)), self._section)
            # `val_loss` speaks only for itself, and a line's first word for the whole row.
            self._spreads = bool(self.names) and self._section in name.split()
            return name
        is_scored = self._spreads and is_evaluation(self._section) and not (is_schedule(name) or is_measurement(name))
        return f"{self._section} {name}" if self._section and (is_scored or name in self.names) else name


def _number(text: str, unit: str = "") -> Number:
    return Number(_slot(text[0]), _slot(text[-1]), unit=unit.strip())


def _name_in(text: str) -> tuple[str, str]:
    """The name that ends the text, and what stands before it."""
    start = max((match.end() for match in _DELIMITER.finditer(text, max(len(text) - 200, 0))), default=0)
    opened: list[int] = []
    start = max(start, len(text) - 200)
    for at in range(start, len(text)):
        if text[at] in "([":
            opened.append(at)
        elif text[at] in ")]" and (not opened or not text[start : opened.pop()].strip()):
            start = at + 1  # a bracket at the beginning is a logger's or a tag, and one further on is a unit
    start = max([start, *(at + 1 for at in opened)])
    return text[start:].strip(" -/.&+"), text[:start]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _values(name: str, match: re.Match[str]) -> dict[str, Number]:
    if match["word"]:
        return {name: Number(word=float(match["word"]))}
    if match["clock"]:
        units = " ".join(re.findall("[hms]", match["clock"].lower()))
        return {name: _number(match["number"] + match["clock"].rstrip("msMS"), units)} if units else {}
    if match["ratio"] and not match["share"]:
        parts = (match["number"], *SLOT.findall(match["ratio"]))
        return {f"{name} ({at})": _number(part) for at, part in enumerate(parts, 1)}
    values = {name: _number(match["share"] or match["number"], match["unit"] or "")}
    if match["mean"] and not (match["unit"] or "").strip(" %"):
        values[f"{name} (avg)"] = _number(match["mean"])
    return values


def _as_fields(match: re.Match[str]) -> str:
    """A list of results, such as one for each class, is read as `a/b/c` is."""
    if not RESULT.search(match["name"]):
        return match[0]
    return f"{match['name']}: {'/'.join(SLOT.findall(_compiled(r'float#').sub('', match['items'])))}"


def _as_one_name(match: re.Match[str]) -> str:
    """COCO's `Average Precision  (AP) @[ IoU=0.50 | area=all ] = 0.3`."""
    return f"{match['name']}@{re.sub(r'[ =|:]+', '_', match['conditions'].strip())}:"


def _fields(text: str) -> _Fields:
    text = _WITH_CONDITIONS.sub(_as_one_name, _LIST.sub(_as_fields, text))
    rates = list(_BEFORE_ITS_NAME.finditer(text))
    fields = _named_fields(_BEFORE_ITS_NAME.sub(_CUT, text))
    if fields.names:
        for rate in rates:
            fields.add(rate["name"], _number(rate["number"]))
    return fields


def _values_in(text: str) -> Iterator[re.Match[str]]:
    """Not the numbers that are parts of names, as in `Top 1 acc` and `AP .5: 0.3`."""
    in_names = {match.end() - 1 for match in _IN_NAME.finditer(text)}
    in_names |= {end - 2 for end in in_names if text[end - 1] == ":"}
    at = 0
    while match := _FIELD.search(text, at):
        if match.start("number") in in_names:
            at = match.start("number") + 1
        else:
            at = match.end()
            yield match


def _is_result_at(text: str, at: int) -> bool:
    """A format string may lack the space between two fields."""
    field = _compiled(r"[a-z][a-z_ ]{1,30}[:=]\s*#").match(text, at)
    return bool(field and RESULT.search(field[0]))


def _without_message(text: str) -> str:
    """The text with only the first word of a message glued to a row, whose numbers would pass for counters."""
    for match in _MESSAGE.finditer(text):
        if RESULT.search(text, 0, match.start()) and not _is_result_at(text, match.start()):
            return text[: match.end()]
    return text


def _is_metric_name(name: str, follows_space: bool) -> bool:
    """`follows_space` says that only a space parts the value from the name, as in any sentence."""
    if not _words(name) or _CREDENTIAL.search(name):
        return False
    if follows_space:
        return len(name.split()) <= _MOST_WORDS and not _UNFINISHED.search(name)
    return len(name.split()) <= _MOST_WORDS + 3


def _named_fields(text: str) -> _Fields:
    fields = _Fields()
    at = 0
    for match in _values_in(text):
        name, before = _name_in(text[at : match.start()])
        at = match.end()
        if not fields.names:
            fields.leading += before + _CUT
        if not _is_metric_name(name, follows_space=match["separator"].isspace()):
            continue
        if _PROSE.search(name) or (fields.names and _PROSE.search(before)):  # a sentence, perhaps glued to the row
            if not fields.names:
                fields.leading += name
            break
        if name in fields.names and f"{name}_{_MOST_REPEATS}" in fields.names:  # generated text
            return _Fields()
        is_glued = _GLUED.match(text, at) and not _is_result_at(text, at)
        if not is_glued or RESULT.search(name):  # else it is an id
            for own_name, number in _values(fields.in_section(name, before), match).items():
                fields.add(own_name, number)
            fields.is_glued = bool(is_glued) or text.startswith(("[", ".["), at)
        if is_glued:  # another print goes on in this line
            break
    if not fields.names:
        fields.leading += text[at:]
    return fields


class Grammar:
    def __init__(self, preset: Preset) -> None:
        self._preset = preset
        own = [re.escape(preset.step)] if preset.step else []
        self._epoch = _compiled(
            rf"(?<![\w/])(?<!\s--)(?:(?:train|val|cur(?:rent)?)_)?(?P<word>{EPOCH_WORDS}){_AFTER_WORD}"
        )
        words = "|".join([*own, *STEP_WORDS])
        self._step = _compiled(
            rf"(?<![\w/])(?<!\s--)(?:(?:train|valid|val|cur(?:rent)?)[_/])?(?P<word>{words}){_AFTER_WORD}"
        )

    def layout(self, template: bytes) -> Layout | None:
        """None for a line that is no part of a row."""
        if len(template) > MAX_ROW_BYTES or template.count(MARK) > _MOST_SLOTS:
            return None
        slots = count(FIRST_SLOT)
        text = SLOT.sub(" ", template.decode(errors="replace")).replace("#", " ").replace("'s ", " ")
        text = re.sub(MARK.decode(), lambda _: chr(next(slots)), text)
        if _TRAINERS_ROW.search(text):
            return None
        if table := _table_line(text):
            return table
        text, bar = _without_bar(text)
        text = _PREFIX.sub(_CUT, _without_message(text))
        if not SLOT.search(text) and "nan" not in text.lower():
            is_split_alone = 0 < len(_words(text)) < 6 and is_evaluation(text) and not _PROSE.search(text)
            return Layout("split", split=split_of(text)) if is_split_alone else None
        return self._row_layout(text, bar)

    def _row_layout(self, text: str, bar: list[Counter]) -> Layout | None:
        """`bar` has the counters of a progress bar that was taken out of the text."""
        text, keys = _without_keys(text)
        rest, counters = self._counters(text, may_be_bare=not bar)
        fields = _fields(rest)
        words = _words(fields.leading)
        if _PROSE.search(fields.leading) or "best" in map(str.lower, words) or (not counters and _BEST.match(text)):
            return _test_scores(text)
        if not fields.names:
            return None if bar or _LENGTH.search(text) else _without_values(counters, words)
        keys += _NUMBERED_SPLIT.findall(fields.leading)
        label = " ".join([*keys, *dict.fromkeys(words[-8:])])
        split = self._split(fields)
        if bar:
            counters = [*(counter for counter in counters if counter.word == EPOCH_WORD), *bar]
        role: Role = "draw" if bar else "row"
        return Layout(role, label, split, tuple(counters), tuple(fields.names), tuple(fields.numbers), fields.is_glued)

    def _split(self, fields: _Fields) -> str:
        """Of the whole row. `Valid acc: 0.8 | loss: 0.9` is an evaluation, but `val_acc` speaks only for itself."""
        first = fields.names[0].split()
        if fields.names[0] in self._preset.evaluations:
            return "eval"
        return split_of(fields.leading) or (split_of(" ".join(filter(is_split, first))) if len(first) > 1 else "")

    def _counters(self, text: str, *, may_be_bare: bool) -> tuple[str, list[Counter]]:
        """The text without its counters, and the counters."""
        counters: list[Counter] = []
        if epoch := _first_counter(self._epoch, text):
            counters.append(_counter(EPOCH_WORD, epoch))
            if batch := _BATCH_AFTER_EPOCH.match(text, epoch.end()):
                counters.append(_counter(UNNAMED, batch, "alone" if batch["alone"] else "count"))
                text = _without(text, batch)
            text = _without(text, epoch, epoch["remark"] or "")
        while len(counters) < 6 and (step := _first_counter(self._step, text)):
            counters.append(_counter(step["word"].lower(), step))
            text = _without(text, step, step["remark"] or "")
        if may_be_bare and all(counter.word == EPOCH_WORD for counter in counters):
            return _bare_counters(text, counters)
        return text, counters


def _without_keys(text: str) -> tuple[str, list[str]]:
    """The text without the words that say whose row it is, such as `rank 1`, and those words."""
    keys = [f"{match['word'] or 'rank'} {match['number'] or match['rank']}" for match in _KEY.finditer(text)]
    keys += [f"round {match[1]}" for match in _OUTER_ROUND.finditer(text)]
    return _OUTER_ROUND.sub(_CUT, _KEY.sub(_CUT, text)), keys


def _bare_counters(text: str, epochs: list[Counter]) -> tuple[str, list[Counter]]:
    """The text without counters that have no word, such as `[3, 200]` or `[50/625]`, and all the row's counters."""
    if not epochs and (pair := _BARE_PAIR.search(text)):
        return _without(text, pair), [Counter(EPOCH_WORD, _number(pair["epoch"])), _counter(UNNAMED, pair)]
    fraction = _BARE_FRACTION.search(text)
    if not fraction or (epochs and fraction["first"]):
        return text, epochs
    step = _counter(UNNAMED, fraction, "first" if fraction["first"] else "count")
    # timm prints its epoch as `Train: 3 [50/625]`.
    if not epochs and (epoch := _compiled(r"(?<=train):? (#) *$").search(text, 0, fraction.start())):
        return text[: epoch.start()] + _CUT + text[fraction.end() :], [Counter(EPOCH_WORD, _number(epoch[1])), step]
    return _without(text, fraction), [*epochs, step]


def _first_counter(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """The first match that counts this row: not `best epoch: 3`, `time per iteration: 3` or `ms/batch 12`."""
    for match in pattern.finditer(text):
        before = text[max(match.start() - 12, 0) : match.start()]
        is_other = _NOT_THIS_ROW.search(before) or re.search(r"\b(per|of|nan|skipped|every) $", before, re.IGNORECASE)
        is_time = re.match(r" ?(m?s|sec)\b(?!\s*[:=])", text[match.end() :])
        if not (is_other or is_time or (match["remark"] and not is_split(match["remark"]))):
            return match
    return None


def _without_bar(text: str) -> tuple[str, list[Counter]]:
    """The text without its progress bar, and the bar's counters if the values are the bar's own.

    The counter `seconds` tells Keras's last draw from the one before.
    """
    if match := _KERAS.match(text):
        bar = [_counter("bar", match, "done")]
        if match["seconds"]:
            bar.append(Counter("seconds", _number(match["seconds"])))
        return "" if match["eta"] else text[match.end() :], bar
    if not (bars := list(_TQDM.finditer(text))):
        return text, []
    match = bars[-1]
    if SLOT.search(glued := text[match.end() :]):
        return glued, []
    if not match["done"]:
        return "", []
    title = text[bars[-2].end() if len(bars) > 1 else 0 : match.start()]
    values = ",".join(match["tail"].split(",")[2:])
    return f"{title}{_CUT}{values}", [_counter("bar", match, "done")]


def _test_scores(sentence: str) -> Layout | None:
    """The test scores in a sentence. Its other numbers only repeat those of rows."""
    scores = {
        match["name"]: _number(match["number"])
        for match in _TEST_SCORE.finditer(sentence)
        if RESULT.search(match["name"])
    }
    return Layout("remark", names=tuple(scores), numbers=tuple(scores.values())) if scores else None


def _without_values(counters: list[Counter], words: list[str]) -> Layout | None:
    if len(counters) != 1 or counters[0].word == UNNAMED or len(set(map(str.lower, words)) - _HEADING_WORDS) > 3:
        return None
    is_closing = re.search(r"finish|done|complet|\bend|after|took", " ".join(words), re.IGNORECASE)
    return None if is_closing else Layout("heading", split=split_of(" ".join(words)), counters=tuple(counters))


def _cell(match: re.Match[str]) -> Number:
    if clock := match["clock"]:
        return _number(clock, "m s" if clock.count(":") == 1 else "h m s")
    if match["word"]:
        return Number(word=float(match["word"]))
    return _number(match["number"], match["unit"] or "")


def _table_line(text: str) -> Layout | None:
    """A header such as `iter  train_loss  tok/s`, or a line of nothing but numbers."""
    plain = re.sub(r"[|│┃▲▼↑↓→*]", "  ", text).strip()
    cells = [_CELL.fullmatch(cell) for cell in re.split(r"[\s,]+", plain)[:200]]
    if len(cells) > 1 and all(cells):
        return Layout("cells", numbers=tuple(_cell(cell) for cell in cells if cell))
    if re.search(r"[:=]", plain) or _compiled(r"(^|[\s,\[(/])#").search(plain) or not RESULT.search(plain):
        return None
    is_counter = re.match(rf"({EPOCH_WORDS}|{'|'.join(STEP_WORDS)})[\s,]", plain, re.IGNORECASE)
    names = re.split(r"\s{2,}|\t", plain)
    is_aligned = len(names) > 1 and all(len(name.split()) < 4 for name in names)
    return Layout("columns", label=plain) if is_counter or is_aligned else None


def under_columns(header: str, cells: Layout) -> Layout | None:
    """A line of numbers as a row of the table with that header."""
    choices = (re.split(between, header) for between in (r"\s{2,}|\t|\s*,\s*", r"[\s,]+"))
    if not (names := next((names for names in choices if len(names) == len(cells.numbers)), None)):
        return None
    counters = []
    fields = _Fields()
    for name, number in zip(names, cells.numbers, strict=True):
        if number.unit and (re.fullmatch(EPOCH_WORDS, name, re.IGNORECASE) or step_word_rank(name) < len(STEP_WORDS)):
            fields.add(name, number)  # such as `4.7k`, which is rounded
        elif number.first >= 0 and re.fullmatch(EPOCH_WORDS, name, re.IGNORECASE):
            counters.append(Counter(EPOCH_WORD, number))
        elif number.first >= 0 and step_word_rank(name) < len(STEP_WORDS):
            counters.append(Counter(name.lower(), number))
        else:
            fields.add(name, number)
    return Layout("row", counters=tuple(counters), names=tuple(fields.names), numbers=tuple(fields.numbers))
