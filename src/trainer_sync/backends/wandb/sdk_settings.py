"""Asks the W&B SDK for its settings and credentials, by its private names.

`wandb.setup()` and `wandb.login()` are of no use here. They start a service, ask Kubernetes and Jupyter about this
machine, and fix the settings of the whole process, which may be a training script's. So their steps that only read are
taken on a `Settings` of our own.
"""

import configparser
import netrc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...errors import PermanentError, TrainerSyncError, brief
from ...privacy import scrub
from . import layout, sdk


class Credential(NamedTuple):
    key: str | None = None
    identity_token_file: str | None = None


def _module(name: str) -> Any:
    sdk.package()
    return import_module(f"wandb.{name}")


@contextmanager
def _reporting_refusal(culprit: object) -> Iterator[None]:
    from pydantic import ValidationError

    try:
        yield
    except TrainerSyncError:
        raise
    except Exception as error:
        reason = str(error)
        if isinstance(error, ValidationError):  # its text quotes the value, which may be a secret
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise PermanentError(f"The W&B SDK refuses {culprit} ({brief(scrub(reason))}). Correct or remove it.") from None


def user_file() -> Path:
    return Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb", "settings").expanduser()


def folder_file() -> Path:
    """What `wandb init` and `wandb offline` write. The SDK reads it before the variables, so WANDB_DIR is no help."""
    return Path(os.path.relpath(sdk.package().Settings().settings_workspace))


def _parsed(file: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser()
    try:
        parser.read_string(file.read_text())
    except (configparser.Error, UnicodeError, OSError):  # its message may quote a key
        raise PermanentError(f"{file} cannot be read as W&B settings. Correct or delete it.") from None
    return parser


def saved_mode(file: Path) -> str | None:
    return _parsed(file).get("default", "mode", raw=True, fallback=None) if file.is_file() else None


def _read_files(settings: Any, files: list[Path]) -> None:
    """Newer SDKs go on without a file that they cannot use. That would send a private server's runs to the public."""
    for file in files:
        _parsed(file)
    with _reporting_refusal(f"a setting in {' or '.join(map(str, files))}"):
        if sdk.release() >= (0, 24):
            parsed = _module("sdk.wandb_settings")._parse_system_settings(settings.read_system_settings())
            settings.update_from_settings(parsed)
        else:
            settings.update_from_system_config_file()
            settings.update_from_workspace_config_file()


def _scripts_login() -> Any:
    """The process's settings, if a script has logged in with them. `wandb.login()` outranks the variables."""
    process = _module("sdk.wandb_setup")._singleton
    settings = getattr(process, "_settings", None)
    return settings if settings is not None and settings.api_key else None


def load(*, with_folder: bool) -> Any:
    """The `Settings` that `wandb.init()` would start from."""
    settings = sdk.package().Settings(settings_system=str(user_file()))
    working_directory = settings.root_dir
    files = [user_file()]
    if with_folder:
        files.append(folder_file())
    else:
        settings.root_dir = os.devnull
    _read_files(settings, [file for file in files if os.access(file, os.F_OK)])
    if settings.root_dir == os.devnull:
        settings.root_dir = working_directory
    for name, value in dict(os.environ).items():
        if name == "WANDB_PROJECT":
            value = layout.project_name(value) if value else value
        with _reporting_refusal(name):
            settings.update_from_env_vars({name: value})
    sagemaker = _module("integration.sagemaker")
    if not settings.sagemaker_disable and sagemaker.is_using_sagemaker():
        with _reporting_refusal("a setting of this SageMaker job"):
            sagemaker.set_global_settings(settings)
    if (login := _scripts_login()) is not None:
        settings.base_url = login.base_url
    return settings


def app_url(settings: Any) -> str:
    return str(getattr(settings, "app_url", None) or _module("util").app_url(settings.base_url))


def _netrc_passwords() -> dict[str, str]:
    if sdk.release() >= (0, 24):
        file = _module("sdk.lib.wbauth.wbnetrc")._get_netrc_file_path()
    elif sdk.release() >= (0, 23, 1):
        file = _module("sdk.lib.auth.wbnetrc")._get_netrc_file_path()
    else:
        file = _module("sdk.lib.apikey").get_netrc_file_path()
    try:
        return {host: entry[2] for host, entry in netrc.netrc(file).hosts.items()}
    except OSError:
        return {}
    except (netrc.NetrcParseError, UnicodeError):  # its message may quote a password
        raise PermanentError(f"{file} cannot be parsed. Correct it, or set WANDB_API_KEY.") from None


def _read_netrc(server: str) -> Any:
    if sdk.release() >= (0, 24):
        return _module("sdk.lib.wbauth").read_netrc_auth(host=server)
    if sdk.release() >= (0, 23, 1):
        return _module("sdk.lib.auth").read_netrc_auth(host=server)
    return _module("sdk.lib.apikey").api_key(sdk.package().Settings(base_url=server))


def stored_key(server: str) -> str | None:
    """The key that netrc has for this very server. The SDK would also take `default`, which is anybody's password."""
    passwords = _netrc_passwords()
    addresses = [server]
    if sdk.release() >= (0, 24) and (former := getattr(_module("sdk.lib.urls"), "forge_upstream_url", None)):
        addresses.append(former(server))  # the hosted service has two names
    for address in addresses:
        parts = urlsplit(address)
        named = [passwords[host] for host in (parts.netloc, parts.hostname) if host in passwords]
        with _reporting_refusal(f"the netrc entry for {scrub(address)}"):
            if named and (key := _read_netrc(address)) in named:
                return str(key)
    if sdk.release() < (0, 23, 1):  # its `wandb login` saves the key under host:port, but it looks only under the host
        return passwords.get(urlsplit(server).netloc)
    return None


def credential(settings: Any) -> Credential:
    if (login := _scripts_login()) is not None:
        return Credential(login.api_key)
    if sdk.release() < (0, 24):
        if settings.identity_token_file:
            return Credential(identity_token_file=settings.identity_token_file)
        return Credential(settings.api_key or stored_key(settings.base_url))
    if os.environ.get("WANDB_API_KEY"):
        with _reporting_refusal("WANDB_API_KEY"):
            host = _module("sdk.lib.wbauth").HostUrl(settings.base_url)
            return Credential(_module("sdk.lib.wbauth.authenticate")._try_env_auth(host=host).auth.api_key)
    # For a token, that function would load the settings of the whole process.
    if token_file := os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return Credential(identity_token_file=token_file)
    return Credential(stored_key(settings.base_url) or settings.api_key)
