"""Writes a registered model or a prompt through a server, which numbers the versions itself.

It gives the greatest number ever used plus 1, and hides deleted versions. So a gap is made with a placeholder, and
no version is deleted until a tag says how far the numbers have got. After a kill, the next number is then known.
"""

from typing import Any

from .....errors import PermanentError
from .....model import IN_PROJECT, Change, listed
from ...artifacts import below
from ...extras import IS_PROMPT, PROMPTS
from ...server.rest import Api, header_from
from ...tags import MARK
from .. import forms
from ..forms import LAST_VERSION, PLACEHOLDER

_NO_RUN = "0" * 32


def pairs(values: dict[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in values.items()]


class RegistryWrite:
    def __init__(self, api: Api, change: Change, experiment_ids: dict[str, str]) -> None:
        self._api = api
        self._change = change
        self._entity = change.entity
        self._experiment_ids = experiment_ids
        held = change.held
        self._highest: int = held.key.highest if held else 0
        self._to_delete: list[int] = list(held.key.placeholders) if held else []
        self._live = set(forms.version_numbers(held)) if held else set()

    def _call(self, method: str, endpoint: str, **body: Any) -> dict[str, Any]:
        return self._api.call(method, endpoint, name=self._entity.fields["name"], **body)

    def run(self) -> None:
        if self._change.held and "name" in self._change.paths:
            names = {"name": self._change.held.name, "new_name": self._entity.fields["name"]}
            self._api.call("POST", "registered-models/rename", **names)
        self._describe()
        new = [number for number in forms.version_numbers(self._entity) if f"versions/{number}" in self._change.paths]
        new = [number for number in new if number not in self._live]
        self._make_versions(new, max([0, *new, *map(int, self._change.under("numbers/"))]))
        for number in sorted(self._live):
            self._update_version(number, is_new=number in new)
        for alias, number in self._change.under("aliases/").items():
            if number in self._live:
                self._call("POST", "registered-models/alias", alias=alias, version=str(number))

    def _describe(self) -> None:
        entity = self._entity
        change = self._change
        assert entity.mark
        tags = {MARK: entity.mark.dumps()} | change.under("tags/")
        if any(path.startswith(IN_PROJECT) for path in change.paths):
            ids = (self._experiment_ids[name] for name in entity.projects)
            tags[forms.PROMPT_EXPERIMENTS] = forms.with_experiments(change.held, ids)
        about = {"description": entity.fields["description"]} if "description" in change.paths else {}
        if not change.held:
            self._call("POST", "registered-models/create", tags=pairs(tags), **about)
            return
        for key, value in tags.items():
            self._call("POST", "registered-models/set-tag", key=key, value=value)
        if about:
            self._call("PATCH", "registered-models/update", **about)

    def _make_versions(self, new: list[int], last: int) -> None:
        """Uses up the numbers as far as `last`, each with a new version or with a placeholder."""
        highest_before = self._highest
        while self._highest < last and not self._missed(new):
            number = self._highest + 1
            body = self._version(number) if number in new else self._placeholder()
            self._highest = int(self._call("POST", "model-versions/create", **body)["model_version"]["version"])
            if number in new and self._highest == number:
                self._live.add(number)
            else:
                self._to_delete.append(self._highest)
        if self._to_delete or self._highest > highest_before:
            self._call("POST", "registered-models/set-tag", key=LAST_VERSION, value=str(self._highest))
        for number in self._to_delete:
            self._call("DELETE", "model-versions/delete", version=str(number))
        if missed := self._missed(new):
            raise PermanentError(
                f"The destination has already given the number {listed(map(str, missed))} to another version, "
                "and a version under another number would be another model to the code that loads it."
            )

    def _missed(self, new: list[int]) -> list[int]:
        """Those of the new versions whose numbers the server has given to others."""
        return [number for number in new if number <= self._highest and number not in self._live]

    def _placeholder(self) -> dict[str, Any]:
        if self._entity.kind == PROMPTS:
            return {"source": forms.PROMPT_SOURCE, "tags": pairs({PLACEHOLDER: "true", IS_PROMPT: "true"})}
        return {"source": f"runs:/{_NO_RUN}/none", "run_id": _NO_RUN, "tags": pairs({PLACEHOLDER: "true"})}

    def _version(self, number: int) -> dict[str, Any]:
        about = self._entity.under(f"versions/{number}/")
        content = self._entity.fields[f"versions/{number}"]
        body: dict[str, Any] = {name: about[name] for name in ("description", "run_id", "run_link") if name in about}
        body["tags"] = pairs(forms.version_tags(self._entity, number))
        if "owner" not in content:
            return body | {"source": content.get("uri", forms.PROMPT_SOURCE)}
        owner = content["owner"]
        path = [content["path"]] if content["path"] else []
        if not owner.startswith("m-"):
            return body | {"source": below(header_from(self._api.run(owner)).artifact_uri, *path), "run_id": owner}
        info = self._api.call("GET", f"logged-models/{owner}")["model"]["info"]
        if body.get("run_id") != info.get("source_run_id"):  # a server takes no other
            body.pop("run_id", None)
        return body | {"source": below(info["artifact_uri"], *path) if path else f"models:/{owner}", "model_id": owner}

    def _update_version(self, number: int, *, is_new: bool) -> None:
        changed = self._change.under(f"versions/{number}/")
        version = str(number)
        if "stage" in changed and not (is_new and changed["stage"] == "None"):
            stage = {"stage": changed["stage"], "archive_existing_versions": False}
            self._call("POST", "model-versions/transition-stage", version=version, **stage)
        if is_new:
            return
        if "description" in changed:
            self._call("PATCH", "model-versions/update", version=version, description=changed["description"])
        for key, value in self._change.under(f"versions/{number}/tags/").items():
            self._call("POST", "model-versions/set-tag", version=version, key=key, value=value)
