"""How much a name says of its value, and whether a value could be a credential."""

import re
from enum import IntEnum
from functools import lru_cache

from ..patterns import lazy_pattern

HINT = "token|key|secret|pass|pw|credential|auth|cookie|api|login"
"""Every credential's name has one of these in it."""

_OWNERS = (
    "api|access|secret|private|auth|bearer|refresh|client|admin|license|licence|subscription|encryption|signing|"
    "hf|hub|huggingface|wandb|comet|neptune|mlflow|tracking|swanlab|clearml|kaggle|github|gitlab|databricks|slack|"
    "openai|anthropic|gemini|azure|aws"
)
_LOGINS = "db|database|sql|mysql|pg|postgres|redis|mongo|smtp|mail|ftp|ssh|http|proxy|user|admin|root|login"
STRONG = rf"passwords?|passwd|passphrase|(?:{_OWNERS})[_.-]?(?:key|token|secret)s?|(?:{_LOGINS})[_.-]?(?:pass|pwd?)"
"""The ends of names that can mean nothing else."""

_STRONG = lazy_pattern(rf"(?:(?:^|_)(?:{STRONG})|password|passwd)(?:_(?:\d+|prod|production|dev|test|staging|ro|rw))*$")
_CREDENTIAL = lazy_pattern(
    rf"(?:^|_)(?P<word>{STRONG}|[a-z]*(?:password|secret)s?|token|keys?|pass|pwd|credentials?|o?auth|authorization"
    r"|cookies?|(?:api|login|(?<=_)pat|(?<=_)sk|^[as]k|use_wandb)$)(?=_|$)"
)
# `cache_key` is a digest, `next_token` a cursor, and `eos_token` a word.
_OTHER_SENSE = lazy_pattern(
    r"(?:^|_)(?:cache|cached|sort|primary|foreign|partition|idempotency|dedup|hash|public|pub|gpg|pgp|object|blob|file"
    r"|data|dataset|row|run|experiment|job|task|sample|example|item|group|index|lookup|unique|rng|prng|random|seed|missing"
    r"|text|label|metric|input|output|target|prompt|answer|response|image|video|audio|column|monitor|model|function"
    r"|recv|resume|inchi|in_ch_i|scene|sensor|instance|annotation|frame|lidar|pose|category"
    r"|next|prev|previous|page|continuation|cursor|sync|first|last|predicted|pred|gold|true|placeholder|initializer"
    r"|[be]o[a-z]|pad|unk|sep|cls|mask|start|end|stop|special|prefix|middle|suffix|lang|per|num|max|min)$"
)
# `token_file` and `api_key_id` are about a credential, and are none.
_ABOUT = lazy_pattern(
    r"_(?:ids?|files?|path|dir|name|type|len|length|size|count|url|uri|endpoint|hash|sha|md|digest|fingerprint|env|var"
    r"|header|version|limit|method|mode|provider|sock|arn|ref|cache|layer|proj|value_heads|str|text|ent|idx)(?:_|$)"
)

_STAND_IN = lazy_pattern(
    r"(?is)|none|null|nil|true|false|yes|no|on|off|nan|n/a|empty|unset|unused|required|optional|default|auto|dummy|fake"
    r"|ok|set|not|found|missing|present|provided|loaded|done|valid|invalid|expired|configured|detected|available|enabled"
    r"|disabled|success|failed|error|using|used|skipped|exists|undefined|unknown|\$[\d@*].*|.*\s(?:password|token|key)"
    r"|todo|optional\[.*|str|string|bytes"
    r"|hidden|masked|redacted|placeholder|change_?me|not[ _-][a-z]+|(?:sk-)?no[_-]key.*"
    r"|\W+|x+|[a-z_-]{0,12}x{3,}"
    r"|.*(?:\.\.\.|…|\xe2\x80\xa6).*|.*\*\*\*.*"
    r"|<.*>|\[.*\]|.*\{[^{}]*\}.*|\$[{(].*|(?-i:\$[A-Za-z_][A-Z0-9_]*|\$[a-z_]+)|%\S*[s%]|!\w+"
    r"|(?:\w+[ _-])?your[ _-].*|.*[ _-]here|os\.environ.*|env:.*"
)
_MEASURE = lazy_pattern(r"-?(?:inf|\d+\.\d+(?:e[+-]?\d+)?|\d+e[+-]?\d+)", re.IGNORECASE)
_VERSION = lazy_pattern(r"[=<>~^v]*\d+(?:\.\d+)+(?:$|[\W_]|[a-z]{1,4}\d*(?:$|\W))")
_PATH = lazy_pattern(
    r"(?:~|\.\.?|\$\w+)?/(?:\.?[a-z][a-z0-9_-]{1,20}|Users|Volumes)(?:/|$)|(?:~|\.\.?)/|[A-Za-z]:[\\/]|[a-z][a-z0-9+]*://"
    r"|[a-z_]{3,}(?:/[a-z_]{3,}[a-z0-9_]*)+$"
    r"|.*[\w-]\.(?:jsonl?|txt|ya?ml|[ct]sv|tar|gz|zip|pt|pth|bin|pkl|pem|key|pub|py|npy|png|jpe?g|wav|parquet|safetensors)$"
)
_UUID = lazy_pattern(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEX = lazy_pattern(r"(?<![a-z0-9])(?:(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{12,}|(?<!\.)\d{16,})(?![a-z0-9])", re.IGNORECASE)
_PAIR = lazy_pattern(r"(?=([A-Za-z][A-Za-z0-9]|\d[A-Za-z]))")
# Each letter, and those that usually follow it. These are nine in ten pairs in code, and three in ten at random.
_FOLLOWERS = (
    "abcdgilmnprstuvy baeilo caehiklortu dadeiosu eacdefglmnpqrstvx faefilor gehirs haeiot iacdefglmnoprstvz ke "
    "ladeilostuy mabeiopu nacdefginostuv oabcdgiklmnoprstuvw paeiloprstu qu racdegimnorstuy sacehiopstu tacehiorstuy "
    "uacelmnprst vaei waei xpt yp ze"
)
_USUAL = {letters[0] + letter for letters in _FOLLOWERS.split() for letter in letters[1:]}
_IN_WORDS = frozenset(spelled for pair in _USUAL for spelled in (pair, pair.title(), pair.upper()))


class Grade(IntEnum):
    NONE = 0
    CREDENTIAL = 1
    """A secret if its value looks random."""
    STRONG = 2
    """It can mean nothing else."""


def has_hint(name: str) -> bool:
    """A cheap test, which every credential's name passes."""
    return bool(re.search(f"{HINT}|pat|[as]k|wandb", name.lower()))


@lru_cache(maxsize=4096)
def grade_of(name: str) -> Grade:
    if name == "__key__" or not has_hint(name):  # the first is WebDataset's
        return Grade.NONE
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[A-Za-z])(?=\d)", "_", name)
    words = re.sub(r"[\W_]+", "_", spaced).strip("_").lower()
    if _STRONG.search(words):
        return Grade.STRONG
    for match in _CREDENTIAL.finditer(words):
        is_ambiguous = match["word"] in ("key", "keys", "token", "pass")
        if not (_ABOUT.search(words, match.end()) or (is_ambiguous and _OTHER_SENSE.search(words[: match.start()]))):
            return Grade.CREDENTIAL
    return Grade.NONE


def is_noise(text: str) -> bool:
    """Whether its letters and digits are unlike those of words. In `Qwen2ForCausalLM` most neighbours are usual."""
    if _HEX.search(text) or _UUID.search(text):
        return True
    pairs = _PAIR.findall(text[:400])
    usual = sum(pair in _IN_WORDS for pair in pairs)
    unusual = len(pairs) - usual
    if len(text) < 16:  # too short to tell from a name such as `gpt2xl_v2`, unless it is well mixed
        switches = sum(not (pair.isalpha() and (pair.isupper() or pair[1].islower())) for pair in pairs)
        return unusual >= max(6, 2 * usual) and switches >= 3
    is_one_word = len(text) >= 24 and text.isalpha() and (text.islower() or text.isupper())
    return unusual >= max(8, usual * (0.6 if is_one_word else 1.15)) or (unusual >= 30 and 2 * unusual >= usual)


def _is_no_secret(value: str) -> bool:
    return bool(_STAND_IN.fullmatch(value) or _MEASURE.fullmatch(value) or _VERSION.match(value) or _PATH.match(value))


def looks_random(value: str) -> bool:
    """Special tokens, paths, versions, words and sentences do not."""
    value = re.sub(r"^(?:Bearer|Basic|Token) +|; ", "", value.strip(), flags=re.IGNORECASE)
    is_one_piece = len(value) >= 8 and value.isascii() and not re.search(r"\s|\\u", value)
    return is_one_piece and is_noise(value) and not _is_no_secret(value)


def is_real(name: str, value: str) -> bool:
    """Not a switch, a template, a path, or the name of the variable that has the secret."""
    value = value.strip()
    if value.isdecimal() and len(value) < 6:  # a count, unless it is a password
        return "pass" in name.lower() and len(value) > 3
    is_a_variable = re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value) or re.fullmatch(rf"(?i:{STRONG}|token|pass|pwd)", value)
    is_a_name = is_a_variable or re.sub(r"[\W_]", "", value).lower() == re.sub(r"[\W_]", "", name).lower()
    return not (is_a_name or _is_no_secret(value))


def is_secret(name: str, value: str, *, trusts_name: bool) -> bool:
    grade = grade_of(name)
    if grade is Grade.STRONG and trusts_name:
        return is_real(name, value)
    return grade is not Grade.NONE and looks_random(value)
