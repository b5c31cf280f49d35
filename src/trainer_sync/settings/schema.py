"""The keys of the settings, derived from `Options`, and their checking by pydantic-settings."""

import json
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from .. import registry
from ..errors import UsageError, suggestion
from ..options import Options, several
from ..privacy.trust import is_trusted
from ..storage import as_text
from .files import PREFIX, PYPROJECT, Spec

ONE_OFF = frozenset({"dry_run", "force", "new", "no_mask", "replace", "run", "start_time", "watch", "yes"})
"""As a default, each of these would do harm, or would leave no way to make a plain push."""


class _Variables(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, coerce_numbers_to_str=True, validate_default=False
    )


def _as_written(kind: Any) -> Any:
    if get_origin(kind) is Collection:
        return list[str] | str
    if get_origin(kind) is Mapping:
        return dict[str, str]
    return str | datetime | date if datetime in get_args(kind) else kind


@cache
def keys() -> dict[str, str]:
    """Each option that may be set, by its name in Python and by each of its flags."""
    spellings = {
        name: option.spelling for name, option in Options.of("push").items() if option.spelling and name not in ONE_OFF
    }
    flags = {flag: name for name, words in spellings.items() for flag in re.findall(r"(?<!/)--([\w-]+)", words)}
    return {"to": "to"} | {name: name for name in spellings} | flags


def _fields() -> dict[str, Any]:
    kinds = get_type_hints(Options) | {"to": Collection[str]}
    return {name: (_as_written(kinds[name]), None) for name in keys().values()}


@cache
def _table() -> type[BaseModel]:
    return create_model("Table", __config__=ConfigDict(coerce_numbers_to_str=True), **_fields())


@contextmanager
def _errors_naming(where: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{where}: {first['loc'][0]}: {first['msg']}.") from error
    except (UsageError, SettingsError, tomllib.TOMLDecodeError, OSError) as error:
        cause = str(error).rstrip(".")
        full_stop = "" if str(error).endswith("?") else "."
        raise UsageError(f"{where}: {cause}{full_stop}") from error


def _checked(model: BaseModel) -> dict[str, Any]:
    values = model.model_dump(exclude_unset=True)
    Options.given("push", {name: value for name, value in values.items() if name != "to"})
    if "to" in values:
        values["to"] = list(several(values["to"]))
    return values


def _without_negation(table: dict[str, Any]) -> dict[str, Any]:
    """A key is spelled like its flag, so `no-recover = true` means `recover = false`."""
    plain = dict(table)
    for key in ("no-recover", "no_recover"):
        if key in plain:
            if "recover" in plain or not isinstance(plain[key], bool):
                raise UsageError(f"{key} is true or false, and stands in place of recover")
            plain["recover"] = not plain.pop(key)
    return plain


def _from_table(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"a table is expected, not {table!r}")
    table = _without_negation(table)
    for key in table:
        if key in keys():
            continue
        if key.replace("-", "_") in ONE_OFF:
            raise UsageError(f"{key} can be given only as a flag")
        raise UsageError(f"there is no setting '{key}'.{suggestion(key, [*keys(), 'destinations'])}")
    return _checked(_table().model_validate({keys()[key]: value for key, value in table.items()}))


def _table_in(path: Path) -> Any:
    table = tomllib.loads(as_text(path.read_bytes()))
    return table.get("tool", {}).get("trainer-sync", {}) if path.name == PYPROJECT else table


def _as_canonical_json(table: Any) -> str:
    """Comments, and the rest of a pyproject.toml, may change without a new decision."""
    return json.dumps(table, indent=2, sort_keys=True, default=str)


def trusted_content(path: Path, shown: str) -> str:
    """What the user trusts in a file of ours, or in a tracker's."""
    with _errors_naming(shown):
        return _as_canonical_json(_table_in(path)) if path.suffix == ".toml" else as_text(path.read_bytes())


def from_file(path: Path, shown: str, *, of_project: bool) -> tuple[dict[str, Any], bool]:
    """The settings, and whether they are trusted."""
    with _errors_naming(shown):
        table = _table_in(path)
        trusted = not of_project or is_trusted(path, _as_canonical_json(table))
        destinations = table.pop("destinations", {}) if isinstance(table, dict) else {}
        if not isinstance(destinations, dict):
            raise UsageError("destinations is a table, as in [destinations.team]")
        values = _from_table(table)
    named = {}
    for name, entry in destinations.items():
        with _errors_naming(f"{shown}, destination {name}"):
            if ":" in name or name in {*registry.names("exporter"), *registry.names("source")}:
                raise UsageError("that name is a tracker's, or has a colon. Choose another")
            named[name] = _from_table({"to": entry} if isinstance(entry, str | list) else entry)
            if not named[name].get("to"):
                raise UsageError('it needs `to`, as in to = "mlflow:https://HOST"')
    for entry in (values, *named.values()):
        if "to" in entry:
            entry["to"] = [Spec(text, path.parent if of_project else None) for text in entry["to"]]
    return values | {"destinations": named}, trusted


def from_variables() -> dict[str, Any]:
    with _errors_naming(f"A {PREFIX}* variable"):
        return _checked(create_model("Variables", __base__=_Variables, **_fields())())
