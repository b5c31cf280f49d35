"""What a file is for, by its path. That decides how little evidence it takes to mask something in it."""

import re
from enum import IntEnum

from ..patterns import lazy_pattern
from .names import is_secret


class Kind(IntEnum):
    """In each, all is masked that is masked in those before it."""

    DATA = 1
    """Data sets, models, predictions and logged text: only a known shape, a login, or a credential of this process."""
    TEXT = 2
    """Also a value that looks random, behind a credential's name."""
    CODE = 3
    """Also any quoted value behind a name that can mean nothing else."""
    SETTINGS = 4
    """Params, settings files and consoles: also such a value without quotes."""


class HeldBack(Exception):
    """A file must not leave this machine. The message is the cause, as a clause that can follow "since"."""


def _words(words: str) -> re.Pattern[str]:
    return lazy_pattern(rf"(?<![a-z])(?:{words})(?![a-z])")


_CREDENTIALS_FILE = lazy_pattern(
    r"(?:^|/)(?:[._]netrc|\.(?:git-credentials|pypirc|pgpass|htpasswd|s3cfg|boto|databrickscfg|vault-token)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|kaggle\.json|rclone\.conf|application_default_credentials\.json"
    r"|\.aws/credentials|\.mlflow/credentials|\.docker/config\.json|\.kube/config|\.?huggingface/(?:token|stored_tokens)"
    r"|[^/]*\.(?:p12|pfx|jks|keystore|keytab|ppk))$"
)
_VOCABULARY = lazy_pattern(r"(?:tokenizer|special_tokens_map|(?:.*[_-])?vocab|merges|added_tokens)\.\w+|.*\.vocab")
_CODE = lazy_pattern(r".*\.(?:py|pyx|ipynb|patch|diff|js|ts|html|jinja2?|r|jl|lua|go|rs|java|scala|c|cc|cpp|cu|h)")
_SETTINGS = lazy_pattern(
    r".*\.(?:ya?ml|toml|ini|cfg|conf|cnf|env|envrc|properties|gin|tf|tfvars|def|npmrc"
    r"|sh|bash|zsh|fish|bat|cmd|ps1|slurm|sbatch|pbs|sub|bashrc|zshrc|profile|log|out|err|[oe]\d+)"
    r"|\.env\..*|.*dockerfile.*|makefile"
)
_SETTINGS_WORD = _words(
    "configs?|configuration|cfg|settings|options|opts?|args|arguments|argv|(?:h|hyper)?params|(?:hyper)?parameters|flags"
    "|env|environ|environment|command|cmd|cmdline|metadata|secrets?|credentials?|creds|console|stdout|stderr|log"
)
_SETTINGS_FOLDER = lazy_pattern(r"(?:^|/)(?:configs?|conf|cfgs?|settings)/")
_OF_SECRETS = lazy_pattern(
    r"(?:secrets?|credentials?|creds|(?:api|access)[_-]?(?:key|token)s?)(?:\.(?:json|ya?ml|toml|txt|ini))?$"
)
_KEYS_WORD = _words("keys|accesskeys|auth")
_DATA_WORD = _words(
    "data|datasets?|corpus|preds?|predictions?|generated|generations?|completions?|samples?|answers?|responses?"
    "|rollouts?|translations?|hypotheses|prompts|annotations?|submissions?"
)
_JSON_LOG = lazy_pattern(r"(?:metrics|history|scalars|progress|logging|logs).*\.jsonl$")
_SPLIT = lazy_pattern(r"(?:train|training|val|valid|validation|dev|test|eval)(?:[_-]\d.*|[_-]?set)?\.")


def is_credentials_file(path: str, beginning: bytes = b"") -> bool:
    """By its name, or because it is called something like `wandb_key.txt` and holds nothing but a key."""
    name = path.rpartition("/")[2].removesuffix(".txt")
    is_one_key = len(beginning) < 500 and is_secret(name, beginning.decode("latin-1"), trusts_name=False)
    return is_one_key or bool(_CREDENTIALS_FILE.search(path.lower()))


def lists_secrets(path: str) -> bool:
    """In `secrets.json` or `api_keys.yaml`, an entry need name only its service."""
    return bool(_OF_SECRETS.search(path.lower()))


def is_program(path: str) -> bool:
    """Code or settings by its ending alone."""
    name = path.lower().rpartition("/")[2]
    return bool(_CODE.fullmatch(name) or _SETTINGS.fullmatch(name))


def kind_of_file(path: str) -> Kind:
    name = path.lower().rpartition("/")[2]
    if _CODE.fullmatch(name):
        return Kind.CODE
    if _SETTINGS.fullmatch(name):
        return Kind.SETTINGS
    if _VOCABULARY.fullmatch(name):
        return Kind.DATA
    if _SETTINGS_WORD.search(name) or _SETTINGS_FOLDER.search(path.lower()):
        return Kind.SETTINGS
    if (_DATA_WORD.search(path.lower()) or _SPLIT.match(name)) and not _KEYS_WORD.search(name):
        return Kind.DATA
    # The keys and values of JSON are quoted, as in code, and the prose inside its strings is not.
    return Kind.CODE if name.endswith(".json") or _JSON_LOG.search(name) else Kind.TEXT


def kind_of_logged(name: str) -> Kind:
    """Of a logged text or table. Scripts log their settings that way too, as `add_text("config", ...)`."""
    return Kind.SETTINGS if _SETTINGS_WORD.search(name.lower()) else Kind.DATA
