"""Tokens that are known by their shape: those of our field, and those that the gitleaks rules describe."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..patterns import lazy_pattern
from .names import is_noise
from .search import Span, next_match

_OURS = "|".join(
    (
        r"(?:hf_|api_org_)[A-Za-z0-9]{30,}",
        r"hf_oauth_[\w.-]{30,}",
        r"wandb_v1_\w{30,}",
        r"local-[0-9a-f]{40}",  # a W&B server of one's own
        r"eyJhcGlfYWRkcmVzcyI6[A-Za-z0-9+/]{40,}=*",  # Neptune
        r"sk-[\w-]{32,}",  # OpenAI, Anthropic, DeepSeek, OpenRouter and many more
        r"(?:gsk_|xai-|pplx-|rpa_|csk-)[A-Za-z0-9]{40,}",  # Groq, xAI, Perplexity, RunPod, Cerebras
        r"(?:nvapi-|tgp_v1_|pcsk_)[\w-]{40,}",  # NVIDIA, Together, Pinecone
        r"r8_[A-Za-z0-9]{37,}",  # Replicate
        r"lsv2_(?:pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}",  # LangSmith
        r"KGAT_[0-9a-f]{32}",  # Kaggle
        r"dapi[0-9a-f]{32}(?:-\d)?",  # Databricks
        r"ya29\.[\w.-]{50,}",  # Google's access tokens
        r"GOCSPX-[\w-]{28}",
        r"AIza[\w-]{35}",
        r"A[KS]IA[A-Z0-9]{16}",
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{30,}",
        r"glpat-[\w-]{20,}",
        r"xox[abeprs]-[\w-]{20,}",
        r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
    )
)
_NOT_FOR_DATA = frozenset(
    {
        "aws-access-token",  # fits DNA
        "facebook-access-token",  # fits two cells of a table
        "sourcegraph-access-token",  # fits any commit
        "square-access-token",  # fits Base64
        "vault-service-token",  # fits a method call
        # These begin with any letter, which makes the search of Base64 ten times as slow.
        "hashicorp-tf-api-token",
        "maxmind-license-key",
        # `_OURS` and `logins` have these, without what stands around the token.
        "jwt",
        "azure-ad-client-secret",
        "curl-auth-header",
        "curl-auth-user",
        "openshift-user-token",
        "private-key",
        "sidekiq-sensitive-url",
        "slack-webhook-url",
    }
)
_CONTEXT_BEFORE = "{0,50}?"
_DELIMITER_AFTER = r"""(?:[\x60'"\s;]|\\[nr]|$"""
_SHORT = 4096
_LONG_WORD = lazy_pattern(rb"[\w-]{16,}")
_ID = lazy_pattern(rb"[0-9a-f-]+")
# An escape or a length byte of a pickle may end in a letter.
_BOUNDARY = lazy_pattern(rb"(?:^|[^A-Za-z0-9]|\\[nrt]|\\u00..|%[0-9A-F]{2}|[^\t-~].|\nV)\Z", re.DOTALL)
_PLACEHOLDER = lazy_pattern(rb"[\w.-]{0,14}?(?:x{16,}|X{16,}|0{16,})|hf_(?:(?:[A-Z][a-z]{2,16}\d?){4,}|[0-9a-f]{32,})")


@cache
def all_shapes() -> str:
    """The package secretscreen ships the rules. None of its code is run."""
    import tomllib

    package = find_spec("secretscreen")
    if not (package and package.origin):
        raise ModuleNotFoundError("secretscreen, which has the shapes of tokens, is not installed.")
    rules = tomllib.loads(Path(package.origin).with_name("gitleaks.toml").read_text(encoding="utf-8"))["rules"]
    shapes = [_OURS]
    for rule in rules:
        # A rule that goes by a name before the value is weaker evidence, and `assignments` covers it.
        if not ("path" in rule or _CONTEXT_BEFORE in rule["regex"] or rule["id"] in _NOT_FOR_DATA):
            shape = rule["regex"].partition(_DELIMITER_AFTER)[0]
            # `_is_token` knows more boundaries than `\b` does. It takes a clear prefix to search without one.
            shapes.append("(?:{})".format(shape.replace(r"\b", "") if re.search(r"[\w)][_-]", shape[:16]) else shape))
    return "|".join(shapes)


def _may_hold_a_token(data: bytes) -> bool:
    """Loading the rules takes longer than pushing a small run, whose texts are all words and ids."""
    if len(data) > _SHORT:
        return True
    return any(is_noise(word.decode()) and not _ID.fullmatch(word) for word in _LONG_WORD.findall(data))


def _is_token(data: bytes, start: int, end: int, *, is_binary: bool) -> bool:
    token = data[start:end]
    if not _BOUNDARY.search(data[max(start - 8, 0) : start]) or _PLACEHOLDER.fullmatch(token):
        return False
    if token.startswith(b"sk-"):  # Slovak models have such names too
        return bool(re.search(rb"[A-Za-z0-9]{20}", token)) or is_noise(token.decode())
    if token.startswith(b"ASIA") and token.isalpha():  # a peptide
        return False
    if re.match(rb"[A-Za-z0-9]{12}", token) and b"." not in token:  # it may be a stretch of Base64
        is_followed = not is_binary and re.match(rb"[A-Za-z0-9+]", data[end : end + 1])
        return not (is_followed or re.fullmatch(rb"[A-Za-z0-9+/]{11}[+/]", data[max(start - 12, 0) : start]))
    return True


def tokens_in(data: bytes, *, is_binary: bool) -> Iterator[Span]:
    pattern = all_shapes() if _may_hold_a_token(data) else _OURS
    at = 0
    while span := next_match(pattern, data, at):
        start, end = span
        if _is_token(data, start, end, is_binary=is_binary):
            yield span
            at = end
        else:  # a real token may begin inside it
            at = max(start + 1, end - 256)
