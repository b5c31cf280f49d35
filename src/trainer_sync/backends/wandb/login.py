"""Which server to talk to, and as whom: from the variables and files that the W&B SDK reads."""

import configparser
import json
import netrc
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ...errors import PermanentError, UsageError
from ...model import quoted
from ...privacy import scrub, scrub_url
from ...privacy.trust import is_trusted
from . import sdk

# The hosted service has two names, and a key that was saved under the older one serves for both.
_FORMER_HOSTS = {"api.forge.coreweave.com": "api.wandb.ai"}


@dataclass(frozen=True)
class Login:
    server: str
    app: str
    """Where the run pages are."""
    entity: str | None
    key: str | None = field(repr=False)
    identity_token_file: Path | None
    verifies: bool
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    proxies: tuple[tuple[str, str], ...] = field(repr=False)

    def as_variables(self) -> dict[str, str | None]:
        """For the SDK in another folder. None unsets a variable."""
        variables: dict[str, str | None] = {"WANDB_BASE_URL": self.server}
        variables["WANDB_X_EXTRA_HTTP_HEADERS"] = json.dumps(dict(self.headers)) if self.headers else None
        return variables | ({"WANDB_API_KEY": self.key, "WANDB_IDENTITY_TOKEN_FILE": None} if self.key else {})


def _settings_in(file: Path) -> tuple[dict[str, str], str]:
    """A file's settings, and its text."""
    parser = configparser.ConfigParser(interpolation=None)
    try:
        text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
        parser.read_string(text)
    except (configparser.Error, UnicodeError, OSError) as error:
        raise PermanentError(f"{file} cannot be read as W&B settings. Mend or delete it.") from error
    return dict(parser["default"]) if parser.has_section("default") else {}, text


def _folder_settings() -> Path:
    """What `wandb init` writes."""
    root = Path(os.environ.get("WANDB_DIR") or ".").expanduser()
    return root / (".wandb" if (root / ".wandb").exists() else "wandb") / "settings"


def _saved_key(host: str, *fallbacks: str) -> str | None:
    files = [Path(name).expanduser() for name in filter(None, [os.environ.get("NETRC")])]
    file = next((file for file in files or [Path.home() / ".netrc", Path.home() / "_netrc"] if file.is_file()), None)
    try:
        hosts = netrc.netrc(file).hosts if file else {}
    except (netrc.NetrcParseError, UnicodeError):  # its message may quote a password
        raise PermanentError(f"{file} cannot be parsed. Mend it, or set WANDB_API_KEY.") from None
    return next((hosts[name][2] for name in (host, _FORMER_HOSTS.get(host), *fallbacks) if name in hosts), None)


def _strangers_login(server: str, file: Path) -> Login:
    """A folder may have come with a clone, so the server that it names gets nothing that was meant for another."""
    # A key is stored for a host, and the hosted service's must not travel in clear text.
    key = None if server.startswith("http://api.") else _saved_key(urlsplit(server).netloc)
    if not key:
        raise PermanentError(
            f"{file} is not trusted, and names the server {scrub_url(server)}, for which no key is stored. "
            f"Read the file, and allow it with: trainer-sync trust {quoted(str(file))}"
        )
    return Login(
        server, _app(server), os.environ.get("WANDB_ENTITY") or None, key, None, True, (), _mapping("WANDB__PROXIES")
    )


def _app(server: str) -> str:
    return scrub(sdk.app_url(server) if "://api." in server else server).rstrip("/")


def _mapping(variable: str) -> tuple[tuple[str, str], ...]:
    try:
        return tuple(json.loads(os.environ.get(variable) or "{}").items())
    except (ValueError, AttributeError):
        raise UsageError(f"{variable} is not a JSON object.") from None


def find_login() -> Login:
    saved, _ = _settings_in(Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings").expanduser())

    def setting(name: str) -> str | None:
        return (os.environ.get(f"WANDB_{name.upper()}") or saved.get(name) or "").strip() or None

    server = (setting("base_url") or sdk.default_server()).rstrip("/")
    of_folder, text = _settings_in(file := _folder_settings())
    named = "" if os.environ.get("WANDB_BASE_URL") else of_folder.get("base_url", "").strip().rstrip("/")
    if named and named != server and not is_trusted(file, text):
        return _strangers_login(named, file)
    server = named or server
    if not server.startswith(("http://", "https://")):
        raise PermanentError("WANDB_BASE_URL does not begin with https:// or http://.")
    token_file = None if setting("api_key") else setting("identity_token_file")
    key = None if token_file else setting("api_key") or _saved_key(urlsplit(server).netloc, "default")
    if not (key or token_file):
        raise PermanentError(
            "No W&B API key was found. Run `wandb login` or set WANDB_API_KEY, or use --to wandb-offline."
        )
    return Login(
        server=server,
        app=scrub(setting("app_url") or _app(server)).rstrip("/"),
        entity=setting("entity"),
        key=key,
        identity_token_file=Path(token_file).expanduser() if token_file else None,
        verifies=(setting("insecure_disable_ssl") or "").lower() not in ("1", "true", "yes"),
        headers=_mapping("WANDB_X_EXTRA_HTTP_HEADERS"),
        proxies=_mapping("WANDB__PROXIES"),
    )
