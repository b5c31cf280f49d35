"""Credentials that are known by the name before them, in the syntaxes of shells, settings files and code."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..patterns import lazy_pattern
from .kinds import Kind
from .names import HINT, STRONG, Grade, grade_of, is_real, looks_random
from .search import Span, next_match

_QUOTE = r"""(?:\\{0,3}["'`])"""
_SPACE = r"[ \t]*"
_LINES = r"""(?:\s|\\n",\s*"|\\n)*"""
"""A notebook keeps each line as a string of its own."""
_CLOSED = rf"(?:{_QUOTE}\]?|\*\*)?"
_ASSIGNS = rf"{_CLOSED}{_SPACE}(?::=|\?=|=>|->|<-|:-|=|:(?:\*\*)?){_SPACE}"
_KEYWORD = rf""",{_LINES}(?:\w+=)?(?:{_QUOTE}[^"'\\\n]*{_QUOTE}|[\w.]+)"""

# What may stand between a name and its value. The first that fits counts.
_FORMS = {
    # `name: {value: ...}` in W&B's config, and `name: NAME` before `value: ...` in a job's.
    "nested": rf"{_CLOSED}[:,]?(?: +#[^\n]*)?{_LINES}(?:\{{{_LINES}|desc: null{_LINES})?"
    rf"{_QUOTE}?value{_QUOTE}? ?[:=]{_SPACE}",
    "property": r"</name>\s*<value>",
    "html": r"&quot;: ?&quot;|</t[dh]>\s*<td>",
    "default": rf"{_QUOTE}(?:(?:{_KEYWORD}){{0,4}},{_LINES}default ?= ?|(?:, None)?\) or )",
    "typed": rf"{_SPACE}:{_SPACE}[A-Za-z][\w.]*(?:\[[\w., ]*\]| \| None)? ?= ?(?:\w*\({_LINES}(?:default=)?)?",
    "wrapped": rf"{_ASSIGNS}(?:SecretStr)?\({_LINES}",
    "block": rf":{_SPACE}[|>][+-]?\r?\n{_SPACE}",
    "listed": rf"{_ASSIGNS}(?:\[{_LINES}|\r?\n{_SPACE}- +)",
    "anchored": r": +&\w+ +",
    "assigned": _ASSIGNS,
    "element": ">",
    "encoded": r"\x82\x01(?s:.)|\x12(?s:.)\x1a(?s:.)",  # W&B's and TensorBoard's records
    "argument": rf"{_QUOTE},{_LINES}|\r?\n{_SPACE}- +",
    "dotted": r" \.{4,} ",  # Megatron's arguments
    "branch": r" *\r?\n(?:\xe2\x94\x82| )+\xe2\x94\x94(?:\xe2\x94\x80)+ ",  # Rich's tree of a config
    "cell": rf"`?{_SPACE}(?:[,|\t]|\xe2\x94[\x82\x83]|\.\.+){_SPACE}",
    "spaced": r"(?: is:?| to)?[ \t]+(?:\\\r?\n\s*)?",
}
_ANY_FORM = "|".join(_FORMS.values())
_SCHEME = r"(?:(?i:Bearer|Basic|Token) +)?"
_MAY_BE_RANDOM = (
    rf"[rbuf]?{_QUOTE}?{_SCHEME}(?:\d{{16}}|[!#-&(-+\--~]{{0,24}}"
    r"(?:[A-Za-z]\d[A-Za-z0-9]|\d[A-Za-z]{2}|[a-z][A-Z]{2}|[A-Z]{2}[a-z]|[A-Za-z]{16}|[A-Z][a-z]?[A-Z]))"
)
NAMED_PLACES = "|".join(
    (
        rf"(?i:(?:{HINT})[\w-]{{0,32}}|_pat|_sk|use_wandb)(?:{_ANY_FORM}){_MAY_BE_RANDOM}",
        rf"(?i:{STRONG})[\w-]{{0,12}}(?:{_ANY_FORM})",
        rf"(?i:auth|credentials|secrets){_ASSIGNS}[\[({{]",
    )
)

_LONGEST_LINE = 2000

# A name may have several words, as in "API key" and "cache key".
_HEAD = lazy_pattern(rb"[\w.-]{0,80}(?: [A-Za-z]{1,20}(?![\w.-]))?")
_TAIL = lazy_pattern(rb"[\w-]{0,80}")
_VALUE = lazy_pattern(
    rb"""[rbuf]?(?:\\{1,3}"(?P<escaped>[^"\\\n]*)\\|(?:""){0,1}"(?P<double>(?:[^"\\\n]|\\.){0,8000}+)"""
    rb"""(?:")|'(?P<single>[^'\n]{0,8000}+)'|`(?P<ticked>[^`\n]{0,8000}+)`)"""
    rb"""|["']?(?P<bare>%b[^\s"'&,;\\\[\]{}()|<>=\x00-\x1f\x7f-\xff][^\s"'`&,;\\<\x00-\x1f]{0,8000})"""
    % _SCHEME.encode()
)
_WHOLE_WORD = lazy_pattern(rb"""[^\s"'\\\x00-\x1f]{0,8000}""")
_REST_OF_ARGUMENT = lazy_pattern(rb"""(?:(?! -)[^"\\\n]|\\.){1,400}+(?="\s*[,\]])""")
_FLAG = lazy_pattern(rb"""[\\"']*(?:--[a-z]|-[A-Za-z]\W*$)""")
_NEXT_ITEM = lazy_pattern(rb"(?:\\*\"|\s*),\s*|\r?\n[ \t]*- +")
_BEGINS_A_LINE = lazy_pattern(rb"(?:^|\n)[ \t+-]*(?:export |set )?\Z")
_SETS_A_VARIABLE = lazy_pattern(rb"(?:ENV|ARG|%env|%set_env|setenv|setx|set -g?x|configure set) +\Z")
_ONE_OF_SEVERAL = lazy_pattern(rb"(?:^|\n)[ \t]*(?:\w+, )+\Z")
_SIGN = lazy_pattern(_ASSIGNS.encode())
_NEXT_WORD = lazy_pattern(rb" [A-Za-z]+(?:[ .,!?\r\n]|\Z)")
_AFTER_A_FLAG = lazy_pattern(
    rb"a|and|argument|as|can|flag|for|if|in|is|must|on|option|or|requires|to|was|when|will|with"
)
_EXPRESSION = lazy_pattern(rb"\w[(\[]|^(?:self|args|cfg|config|os)\.|\?\?|!=")


class _Name:
    """A name in a text, around a place where one of its words was found."""

    def __init__(self, data: bytes, at: int) -> None:
        head = _HEAD.match(data[max(at - 101, 0) : at][::-1])
        tail = _TAIL.match(data, at)
        assert head and tail
        self.end = tail.end()
        begin = at - head.end()
        if re.match(rb"\\[nt]", data[max(begin - 1, 0) : begin + 1]):  # an escape
            begin += 1
        phrase = data[begin : self.end].decode()
        self.word = phrase.rpartition(" ")[2]
        self.phrase = phrase if self.word.isalpha() else self.word
        self.start = self.end - len(self.word)
        self.before = data[max(self.start - 40, 0) : self.start]
        self.is_flag = self.word.startswith("--")

    @property
    def is_variable(self) -> bool:
        return self.word.isupper()

    @property
    def begins_a_line(self) -> bool:
        return bool(_BEGINS_A_LINE.search(self.before))


class _Assignment(NamedTuple):
    name: _Name
    form: str
    gap: bytes
    value: re.Match[bytes]

    @property
    def is_bare(self) -> bool:
        return self.value.lastgroup == "bare"

    @property
    def after(self) -> bytes:
        return self.value.string[self.value.end() : self.value.end() + 40]

    @property
    def closes_a_string(self) -> bool:
        """As in `print("HF_TOKEN:", token)`, where the quote behind the name opens no value."""
        data = self.value.string
        start = self.value.start()
        line_start = data.rfind(b"\n", max(start - _LONGEST_LINE, 0), start) + 1
        quote = re.match(rb"""\\*["']""", self.value[0])
        if not quote or start - line_start > _LONGEST_LINE:
            return False
        quotes = re.findall(rb"""\\*["']""", data[line_start:start].replace(b'"""', b""))
        return quotes.count(quote[0]) % 2 == 1

    def span(self) -> Span:
        start, end = self.value.span(self.value.lastgroup or "")
        data = self.value.string
        if not self.is_bare:
            return start, end
        is_one_argument = self.name.is_flag and self.gap == b"=" and self.name.before.endswith(b'"')
        if is_one_argument and (argument := _REST_OF_ARGUMENT.match(data, start)):
            return argument.span()
        # Where nothing else shares the line or the word, `;`, `,` and `&` are a part of the value.
        rest = _WHOLE_WORD.match(data, end)
        is_alone = (self.name.begins_a_line or self.name.is_flag) and self.form in ("assigned", "spaced")
        if is_alone and rest and not re.search(rb"[,;&][\w.]{2,}=.", rest[0]):
            end = rest.end()
        return start, start + len(data[start:end].rstrip(b",;)]}"))

    def is_possible(self) -> bool:
        """Whether the value can be the name's at all."""
        if self.is_bare and _EXPRESSION.search(self.value[0]):
            return False
        if self.name.before.endswith(b"${") and self.gap == b":":  # as in ${HF_TOKEN:?is not set}
            return False
        if self.form == "element":
            return self.name.before.endswith(b"<") and self.after.startswith(b"</")
        if self.gap.strip() == b",":  # a row of a table or OmegaConf's default, and no list of arguments
            return (self.name.begins_a_line or self.name.before.endswith(b"env:")) and self.gap == b","
        return not self.name.before.endswith(b'?"')

    def is_certain(self, kind: Kind) -> bool:
        """Whether this syntax makes the value the name's for sure, so that it need not look random."""
        name = self.name
        if (
            self.form in ("cell", "encoded", "html")
            or self.value.lastgroup == "ticked"
            or _ONE_OF_SEVERAL.search(name.before)
        ):
            return False
        if self.closes_a_string or (name.is_variable and self.gap == b"= "):  # or a shell's empty variable
            return False
        if self.form == "spaced":
            return self._is_certain_after_a_space()
        if self.form == "argument":
            return self._is_certain_as_next_argument()
        if not self.is_bare or self.form == "element":
            return True
        if self.form in ("default", "typed", "wrapped"):
            return False
        return self._is_certain_without_quotes(kind)

    def _is_certain_after_a_space(self) -> bool:
        """As in `--password VALUE` or `ENV PASSWORD VALUE`."""
        name = self.name
        is_given = name.is_flag and self.gap.strip() in (b"", b"\\") and not _AFTER_A_FLAG.fullmatch(self.value[0])
        return is_given or bool(_SETS_A_VARIABLE.search(name.before))

    def _is_certain_as_next_argument(self) -> bool:
        """As in `["--password", "..."]` or `setdefault("DB_PASSWORD", "...")`."""
        name = self.name
        if name.is_flag:
            return not (self.is_bare and b"," in self.gap)
        return name.is_variable and not self.is_bare and bool(re.search(rb"""\(\s*\\*["']\Z""", name.before))

    def _is_certain_without_quotes(self, kind: Kind) -> bool:
        """For a bare word behind a sign, which could also be a variable or a part of a sentence."""
        name = self.name
        if self.gap == b"=" and (self.value[0].endswith(b")") or self.after.startswith((b", ", b",\n"))):
            return False  # a variable that is passed to a function, perhaps in a traceback
        if kind is Kind.CODE:  # only a line of shell in it has values without quotes
            return (name.is_flag or name.is_variable) and self.gap == b"=" and not self.after.startswith(b",")
        # As in "wrong password: try again".
        is_sentence = b":" in self.gap and self.value[0].isalpha() and _NEXT_WORD.match(self.after)
        return not (is_sentence and (name.word.istitle() or not name.begins_a_line))


def _assignments(data: bytes, name: _Name) -> Iterator[_Assignment]:
    """A list gives one for each item."""
    for form, pattern in _FORMS.items():
        if gap := re.compile(pattern.encode()).match(data, name.end):
            item: re.Match[bytes] | None = gap
            while item and (value := _VALUE.match(data, item.end())):
                if not _FLAG.match(value[0]):
                    yield _Assignment(name, form, gap[0], value)
                item = _NEXT_ITEM.match(data, value.end()) if form == "listed" else None
            return


_LONGEST_STATEMENT = 2000
_PIECE = lazy_pattern(rb"""\\\r?\n|\\n|(?<=\s)#[^\n]*|[\w+/][\w+/.~-]*=*|[^\w \t]""")
_INDENTED = rb"(?:[ \t]*(?:#[^\n]*)?\r?\n(?: {%d}[ \t]|(?: {%d})- )[^\n#]*)+"


def _block_end(data: bytes, name_start: int, at: int) -> int | None:
    """Where the lines end that YAML nests under the name, if there are any."""
    indent = name_start - data.rfind(b"\n", max(name_start - 200, 0), name_start) - 1
    if not 0 <= indent < 200:
        return None
    block = re.compile(_INDENTED % (indent, indent)).match(data, at, at + _LONGEST_STATEMENT)
    return block.end() if block else None


def _words(data: bytes, start: int, block_end: int | None, *, has_commas: bool) -> Iterator[re.Match[bytes]]:
    depth = 0
    for piece in _PIECE.finditer(data, start, block_end or start + _LONGEST_STATEMENT):
        if piece[0] in (b"(", b"[", b"{"):
            depth += 1
        elif piece[0] in (b")", b"]", b"}"):
            depth -= 1
        ends = piece[0] in (b"\n", b"\\n", b";", b"&") or (piece[0] == b"," and not has_commas)
        if not block_end and (depth < 0 or (ends and not depth)):
            return
        yield piece


def random_words(data: bytes, name_start: int, start: int, *, has_commas: bool) -> Iterator[Span]:
    """The random words in all that is assigned to a name: a fallback, a list, a dict, or a block of YAML.

    `start` is just behind the sign. With `has_commas`, several names get their values together.
    """
    block_end = _block_end(data, name_start, start)
    for word in _words(data, start, block_end, has_commas=has_commas):
        before = data[max(word.start() - 8, 0) : word.start()]
        after = data[word.end() : word.end() + 3]
        is_a_value = re.search(rb"""(?:["']|:-)\Z""", before) or (block_end and before.endswith((b" ", b"[")))
        if is_a_value and not re.match(rb"""\\?["']?:""", after) and looks_random(word[0].decode("latin-1")):
            yield word.span()


def _is_secret(assignment: _Assignment, value: str, kind: Kind) -> bool:
    if not assignment.is_possible():
        return False
    if kind >= Kind.CODE and grade_of(assignment.name.word) is Grade.STRONG and assignment.is_certain(kind):
        return is_real(assignment.name.word, value)
    return looks_random(value)


def _values_of(data: bytes, name: _Name, kind: Kind) -> Iterator[Span]:
    for assignment in _assignments(data, name):
        start, end = assignment.span()
        if _is_secret(assignment, data[start:end].decode("latin-1"), kind):
            yield start, end
    is_telling = grade_of(name.word) is Grade.STRONG or name.word.lower() in ("auth", "credentials", "secrets")
    if is_telling and (sign := _SIGN.match(data, name.end)):
        yield from random_words(data, name.start, sign.end(), has_commas=bool(_ONE_OF_SEVERAL.search(name.before)))


def assignments_in(data: bytes, kind: Kind) -> Iterator[Span]:
    at = 0
    while span := next_match(NAMED_PLACES, data, at):
        start, _ = span
        name = _Name(data, start)
        at = max(name.end, start + 1)
        # In records, a mere `key` is an id.
        if grade_of(name.phrase) is not Grade.NONE and (kind >= Kind.CODE or name.phrase.lower() != "key"):
            yield from _values_of(data, name, kind)
