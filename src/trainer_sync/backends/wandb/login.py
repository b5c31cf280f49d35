"""Whether to talk to a server, to which, and as whom: what the W&B SDK has decided, as far as it is trusted."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import PermanentError
from ...model import listed, quoted
from ...privacy import scrub, scrub_url
from ...privacy.trust import is_trusted
from ...storage import as_text
from . import sdk_settings

# With these, a stranger's file could read the user's key or files, or have the runs sent to the stranger's account.
_NEED_TRUST = (
    "api_key",
    "identity_token_file",
    "http_proxy",
    "https_proxy",
    "insecure_disable_ssl",
    "x_extra_http_headers",
    "username",
    "email",
    "app_url_override",
    "root_dir",
)

Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Login:
    server: str
    app: str
    """Where the run pages are."""
    entity: str | None
    key: str | None = field(repr=False)
    identity_token_file: Path | None
    verifies: bool
    headers: Pairs = field(repr=False)
    attribution: Pairs
    """The headers that say whose runs a service account logs."""
    proxies: Pairs = field(repr=False)

    def as_variables(self) -> dict[str, str | None]:
        """For the SDK in another folder. None unsets a variable."""
        proxies = dict(self.proxies)
        return {
            "WANDB_BASE_URL": self.server,
            "WANDB_API_KEY": self.key,
            "WANDB_IDENTITY_TOKEN_FILE": str(self.identity_token_file) if self.identity_token_file else None,
            "WANDB_INSECURE_DISABLE_SSL": str(not self.verifies).lower(),
            "WANDB_X_EXTRA_HTTP_HEADERS": json.dumps(dict(self.headers)),
            "WANDB__EXTRA_HTTP_HEADERS": None,
            "WANDB_HTTP_PROXY": proxies.get("http"),
            "WANDB_HTTPS_PROXY": proxies.get("https"),
        }


def _is_off(settings: Any) -> bool:
    return bool(settings._offline or settings._noop)


class Settings:
    """The SDK's settings for this process and working directory, as they are now."""

    def __init__(self) -> None:
        self._file = sdk_settings.folder_file()
        self._sdk = sdk_settings.load(with_folder=True)
        self._without_folder = sdk_settings.load(with_folder=False) if self._file.is_file() else self._sdk
        self._is_trusted = self._without_folder is self._sdk or is_trusted(self._file, as_text(self._file.read_bytes()))
        self._mode_file = sdk_settings.user_file() if self._without_folder.mode == self._sdk.mode else self._file
        self._obey_switch_in_wandb_dir()
        self.is_offline = bool(self._sdk._offline)
        self.entity: str | None = self._sdk.entity or None
        self.project: str | None = self._sdk.project or None

    def _obey_switch_in_wandb_dir(self) -> None:
        """With WANDB_DIR, `wandb offline` and `wandb disabled` save the mode there, which the SDK overlooks."""
        if "WANDB_MODE" in os.environ or _is_off(self._sdk):
            return
        file = Path(self._sdk.settings_workspace)
        if (mode := sdk_settings.saved_mode(file)) in ("offline", "disabled"):
            self._sdk.mode = mode
            self._mode_file = file

    @property
    def root(self) -> str:
        """Where the SDK would make its `wandb` folder."""
        root = str((self._sdk if self._is_trusted else self._without_folder).root_dir)
        return "." if root in ("", str(Path.cwd())) else root

    @property
    def mode_origin(self) -> str:
        mode = self._sdk.mode
        if os.environ.get("WANDB_MODE"):
            return f"WANDB_MODE={mode}"
        return f"mode = {mode} in {self._mode_file}"

    def _untrusted(self, what: str) -> PermanentError:
        return PermanentError(
            f"{self._file} is not trusted, and {what}. "
            f"Read the file, and allow it with: trainer-sync trust {quoted(str(self._file))}"
        )

    def _check_folder(self) -> None:
        changed = [
            name for name in _NEED_TRUST if getattr(self._sdk, name, None) != getattr(self._without_folder, name, None)
        ]
        if _is_off(self._without_folder):
            changed.append("mode")
        if changed:
            raise self._untrusted(f"sets {listed(changed)}")

    def login(self) -> Login:
        settings = self._sdk
        if _is_off(settings):
            raise PermanentError(
                f"W&B is switched off by {self.mode_origin}, so nothing was sent to it or read from it. "
                "To use it anyway, set WANDB_MODE=online."
            )
        if not self._is_trusted:
            self._check_folder()
        # The folder may have come with a clone, so the server that it names gets nothing that was meant for another.
        is_untrusted_server = not self._is_trusted and settings.base_url != self._without_folder.base_url
        if is_untrusted_server:
            key = sdk_settings.stored_key(settings.base_url)
            token_file = None
            if not key:
                raise self._untrusted(f"names the server {scrub_url(settings.base_url)}, for which no key is stored")
        else:
            key, token_file = sdk_settings.credential(settings)
        if not (key or token_file):
            raise PermanentError(
                f"No W&B API key was found for {scrub_url(settings.base_url)}. "
                "Run `wandb login` or set WANDB_API_KEY, or use --to wandb-offline."
            )
        return Login(
            server=settings.base_url,
            app=scrub(sdk_settings.app_url(settings)).rstrip("/"),
            entity=self.entity,
            key=key,
            identity_token_file=Path(token_file).expanduser().absolute() if token_file else None,
            verifies=is_untrusted_server or not settings.insecure_disable_ssl,
            headers=() if is_untrusted_server else _non_empty(settings.x_extra_http_headers or {}),
            attribution=_non_empty({"X-WANDB-USERNAME": settings.username, "X-WANDB-USER-EMAIL": settings.email}),
            proxies=_non_empty({"http": settings.http_proxy, "https": settings.https_proxy}),
        )


def _non_empty(values: dict[str, str | None]) -> Pairs:
    return tuple((name, value) for name, value in values.items() if value)
