"""Credentials that are known by their place: in a URL, a command, a header or a key block."""

import re
from collections.abc import Iterator
from functools import cache

from ..patterns import lazy_pattern
from .names import is_real, looks_random
from .search import Span, next_match

_IN_URL = [
    lazy_pattern(pattern)
    for pattern in (
        # A quote that ends a JSON string ends the URL.
        rb"""://([^/\s:@"]{0,400}:(?:[^\s"/]|"(?![,:}\]])){0,400}|[^/\s:@"]{20,400})@""",
        # An email address as the user.
        rb"""://([\w.+-]{1,100}@[\w.-]{1,100}:[^\s"/]{1,400})@""",
        # A password with a slash, unless that is a port and a path, a Windows drive or a chain of fsspec URLs.
        rb"""://([^/\s:@"\[]{1,400}:(?!\d*[/?#]|[:\\])[^\s@"]{1,400})@""",
        rb"""(?:sql|postgres|mariadb)(?:\+\w+)?://([^/\s:@"\[]{1,400}:[^\s@"?]{1,400})@""",
    )
]
_QUOTE = r"""(?:\\?["'])"""
_WORD = r"""[!#-&(-\[\]-~]"""
"""Printable, and no quote or backslash."""
# Between two arguments: a space, a continued line, or the comma of a list.
_GAP = rf"(?:[ \t]+(?:\\\r?\n[ \t]*)?|{_QUOTE},\s*){_QUOTE}?"
_OTHER_ARGUMENTS = r"(?:[ -%'-:<-{}~]|\\\r?\n)*?"
_LOGS_IN = rf"(?:wandb|swanlab|comet|hf auth|huggingface-cli|docker|podman){_GAP}login"
_ANY_REAL = (
    rf"echo {_QUOTE}?({_WORD}+){_QUOTE}? *\| *(?:sudo -S|(?:sudo )?{_LOGS_IN})",
    rf"(?i:https?_proxy)={_QUOTE}?[\w.-]+:([!#-&(-.0-?A-~][!#-&(-?A-~]*)@",
    rf"curl{_OTHER_ARGUMENTS}{_GAP}(?:-[sSfLk]*[uU]|--(?:proxy-)?user)(?:{_GAP}|=)?[\w.@%+$-]*:({_WORD}+)",
    rf"(?:(?:docker|podman|oc|az|registry) login|sshpass){_OTHER_ARGUMENTS} -p *{_QUOTE}?({_WORD}+)",
    rf"mysql(?:dump)? -{_OTHER_ARGUMENTS} -p{_QUOTE}?({_WORD}+)",
    rf"redis-cli{_OTHER_ARGUMENTS} -a +{_QUOTE}?({_WORD}+)",
    rf"machine [\w.:-]+(?:\s|\\n)+login {_WORD}+(?:\s|\\n)+password ({_WORD}+)",
    rf"(?:auth=|BasicAuth)\({_QUOTE}{_WORD}*{_QUOTE}, *{_QUOTE}({_WORD}+){_QUOTE}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\+[nr])*([\w+/](?:[\w+/=:,\s\\]|-\w)*[\w+/=])",
    r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,})",
    r"discord(?:app)?\.com/api/webhooks/([\w/-]{20,})",
    r"(?:feishu\.cn|larksuite\.com)/open-apis/bot/v2/hook/([\w-]{20,})",
    r"telegram\.org/bot(\d+:[\w-]{30,})",
)
_IF_RANDOM = (
    rf"{_LOGS_IN}(?:{_GAP}[\w=:/.-]+)*?{_GAP}([\w-]{{16,}})(?:[^\w=:/.-]|$)",
    rf"echo (?:-n )?{_QUOTE}?({_WORD}+){_QUOTE}? *>+ *[\w~$/.-]*(?i:key|token|secret)",
    rf"(?:\.login|KeyCredential|_token)\((?:[ -(*-~])*?{_QUOTE}([\w-]{{16,}}){_QUOTE}",
    r"""(?i:wandb_(?:api_)?(?:key|token))[\\"'\]=:, ]+([0-9a-f]{40})""",
    r"""(?i:aws_secret_access_key)[\\"'\]=:, ]+([A-Za-z0-9+/]{40})""",
    r"(?:Bearer|(?i:authorization)\W+(?:Basic|Token)) +([\w.~+/=-]{12,})",
    r"[?&;](?:sig|api_?key|access_token|X-(?:Amz|Goog)-Signature|X-Amz-Security-Token|AccountKey)=([\w%+/=-]{20,})",
    r"([\w~.]{3}\dQ~[\w~.-]{31,34})",  # an Azure application's secret
)
_URL = r"""(?:sql|postgres|mariadb)?(?:\+\w+)?://[!#-?A-~]*(?:"[!#-+\--9;-?A-\\^-|~][!#-?A-~]*)?@(?:[!#-~]*@)?"""
LOGIN_PLACES = "|".join((_URL, *_ANY_REAL, *_IF_RANDOM))
_LONGEST = 2**14


def url_logins(data: bytes, start: int, end: int) -> list[Span]:
    return [match.span(1) for pattern in _IN_URL for match in pattern.finditer(data, start, end)]


def _is_real_login(login: str) -> bool:
    """Docs and code are full of `user:password@host` and `{user}:{password}@host`."""
    user, colon, password = login.partition(":")
    if not colon or password in ("", "x-oauth-basic"):
        return looks_random(user)
    return is_real("password", password)


@cache
def _bounded(pattern: str) -> re.Pattern[bytes]:
    """Python's engine would try each command of a very long line against all the rest of it."""
    return re.compile(pattern.replace(")*?", "){0,500}?").encode())


def _logins_between(data: bytes, start: int, end: int) -> Iterator[Span]:
    def text(span: Span) -> str:
        return data[slice(*span)].decode("latin-1")

    yield from (span for span in url_logins(data, start, end) if _is_real_login(text(span)))
    for pattern in (*_ANY_REAL, *_IF_RANDOM):
        for match in _bounded(pattern).finditer(data, start, end):
            value = text(match.span(1))
            is_secret = is_real("password", value) if pattern in _ANY_REAL else looks_random(value)
            if is_secret:
                yield match.span(1)


def logins_in(data: bytes) -> Iterator[Span]:
    at = 0
    while span := next_match(LOGIN_PLACES, data, at):
        start, at = span
        for begin in range(start, at, _LONGEST // 2):
            yield from _logins_between(data, begin, min(begin + _LONGEST, at))
