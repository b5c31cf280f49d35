"""The templates of `--name` and `--tag`."""

import re
import string
from typing import Any

from ...contract import Item
from ...errors import PermanentError, UsageError, suggestion
from ...model import Run


class _Template(string.Formatter):
    """`str.format` with only our fields, so that a template cannot reach into objects."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> tuple[Any, str]:
        match = re.fullmatch(r"(name|path|project)|(params|tags)\[(.+)\]", field_name)
        flag = kwargs["flag"]
        if match is None:
            raise UsageError(
                f"{flag} has no field {{{field_name}}}. Use {{name}}, {{path}}, {{project}}, {{params[KEY]}} or "
                "{tags[KEY]}."
            )
        plain_field, mapping, key = match.groups()
        if plain_field:
            return kwargs[plain_field], field_name
        if key not in kwargs[mapping]:
            way_out = suggestion(key, kwargs[mapping]) or " Use another field."
            raise PermanentError(f"{flag} needs {field_name}, which {kwargs['path']} lacks.{way_out}")
        return kwargs[mapping][key], field_name


def has_fields(text: str) -> bool:
    """Other braces are a tag's own, as in JSON."""
    return bool(re.search(r"\{(?:(?:name|path|project)[}:!]|\w+\[)", text))


def filled(flag: str, template: str, run: Run, item: Item) -> str:
    fields = {"name": run.name, "path": item.name, "project": run.project or "", "tags": run.tags}
    params = run.params | run.replace(trainer=False).flat_params
    try:
        return _Template().format(template, **fields, params=params, flag=flag)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{flag} {template} is not a valid template: {error}.") from error
