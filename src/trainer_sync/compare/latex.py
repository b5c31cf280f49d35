"""The leaderboard as a LaTeX table. Any cell stays text, and compiles with pdfLaTeX's default fonts."""

import re
import unicodedata

from ..privacy import printable
from .board import Board
from .tables import grid

# The other Greek letters look like Latin ones, and have no command.
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.title() if letter.isupper() else name}$"


_COMMANDS = {
    **{char: "\\" + char for char in "#$%&_{}"},
    **{char: _greek(char) for char in _GREEK},
    # After the `\\` that ends a row, the first two would be its options.
    **{char: "{" + char + "}" for char in "[*ßæÆøØœŒłŁµ°…—\N{EN DASH}\N{MULTIPLICATION SIGN}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_NUMBER = re.compile(r"(-?\d[\d.]*(e[+-]?\d+)?|-?inf|nan|-|)( ± .*|/\d+)?")
_OTHER_SCRIPTS = r"""% If your fonts have these characters, say first: \newcommand{\unicodechar}[2]{#2}
\providecommand{\unicodechar}[2]{{[U+#1]}}%"""


def _character(char: str) -> str:
    if char in _COMMANDS or char.isascii():
        return _COMMANDS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"\\unicodechar{{{ord(char):04X}}}{{{char}}}"


def _escaped(text: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", text)))
    if _NUMBER.fullmatch(text):
        return re.sub(r"^-(?=.)", "$-$", escaped)
    # Two of these in a row would be set as one dash or quotation mark.
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)


def as_latex(board: Board) -> bytes:
    header, *rows = (
        ["" if cell is None else printable(cell) for cell in line] for line in grid(board, for_reading=True)
    )
    alignment = "".join("r" if all(map(_NUMBER.fullmatch, column)) else "l" for column in zip(*rows, strict=True))
    head, *body = (" & ".join(map(_escaped, line)) + r" \\" for line in (header, *rows))
    table = "\n".join([rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"])
    lines = [r"% Needs \usepackage{booktabs,graphicx}. It shrinks if it is wider than the line."]
    if r"\unicodechar" in table:
        lines.append(_OTHER_SCRIPTS)
    lines += [r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", table, r"\end{tabular}}"]
    return ("\n".join(lines) + "\n").encode()
