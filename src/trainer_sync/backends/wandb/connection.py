"""HTTP to a W&B server: the login, rate limits, and failures sorted into temporary and permanent."""

import base64
import re
import time
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import PermanentError, TemporaryError, TrainerSyncError
from ...model import Content
from ...privacy import scrub
from ...toolkit import sleep
from ...toolkit.http import ANSWER_SECONDS, FIRST_ANSWER_SECONDS, HttpConnection, Unreachable, asked_pause, page_text
from .login import Login, find_login

if TYPE_CHECKING:
    import requests

FIRST_PAUSE = 0.25
_TRIES = 3
_LIMITED_SECONDS = 900
_PASSING = re.compile(r"(?i)deadline exceeded|time[d ]*out|try again|bad connection|deadlock|internal (server )?error")
_entities: dict[Login, str | None] = {}
"""The default entity of each login that has worked, for all threads."""


class Deleted(PermanentError):
    """The id was a deleted run's, and cannot be used again."""


class Delayed(TemporaryError):
    """A request that must not go out late has met the rate limit. It was not applied, and the limit has passed."""


def _words(response: "requests.Response") -> str:
    """What the server says of a failure: the message in its JSON, or else its text."""
    try:
        body = response.json()
        errors = body.get("errors") or [body["error"]]
        return "; ".join(str(error["message"] if isinstance(error, dict) else error) for error in errors)
    except (ValueError, LookupError, AttributeError, TypeError):
        return page_text(response) or response.reason


class Connection(HttpConnection):
    address_advice = "Check WANDB_BASE_URL and the network."
    certificate_advice = "See REQUESTS_CA_BUNDLE."

    def __init__(self, timeout: float | None, login: Login | None = None) -> None:
        self.timeout, self.login = timeout, login or find_login()
        self.server = scrub(self.login.server)
        self._token, self._token_expiry = "", 0.0

    @cached_property
    def _session(self) -> "requests.Session":
        import requests

        session = requests.Session()
        session.headers["User-Agent"] = "trainer-sync"
        return session

    def close(self) -> None:
        if session := vars(self).pop("_session", None):
            session.close()

    def default_entity(self) -> str | None:
        """Asked once in a process, before anything else, so it also proves the address and the login."""
        if self.login not in _entities:
            viewer = self.query("query GetDefaultEntity { viewer { id entity } }", {})["viewer"]
            if not viewer:
                raise self._failure(401, "it does not know this key")
            _entities[self.login] = viewer["entity"]
        return _entities[self.login]

    def query(self, text: str, variables: Mapping[str, Any], *, urgent: bool = False) -> dict[str, Any]:
        response = self.request("POST", "/graphql", urgent=urgent, json={"query": text, "variables": variables})
        try:
            body = response.json(strict=False)
            if not body.get("errors"):
                return dict(body["data"])
        except (ValueError, LookupError, AttributeError, TypeError):
            raise self._failure(404 if self.login not in _entities else 502, _words(response)) from None
        raise self._failure(200, _words(response))

    def request(self, method: str, url: str, *, urgent: bool = False, **content: Any) -> "requests.Response":
        """Waits out a rate limit, and repeats after a passing fault. An urgent request is sent once, or not at all."""
        faults, limited = 0, 0.0
        while True:
            try:
                response = self.send(method, url, **content)
            except Unreachable as error:
                failure: TrainerSyncError = error
            else:
                if response.ok:
                    return response
                failure = self._failure(response.status_code, _words(response))
                if response.status_code == 429 and limited < (self.timeout or _LIMITED_SECONDS):
                    limited += self._wait_out(response, limited)
                    if urgent:
                        raise Delayed(str(failure))
                    continue
            faults += 1
            if urgent or faults == _TRIES or self.login not in _entities or not isinstance(failure, TemporaryError):
                raise failure
            sleep(FIRST_PAUSE * 2**faults)

    def put(self, url: str, content: Content, headers: Mapping[str, str]) -> None:
        body: dict[str, Any] = {"data" if isinstance(content, bytes) else "file": content}
        self.request("PUT", url, headers=headers, **body)

    def save(self, url: str, folder: Path) -> Path:
        import requests

        target = folder / "download"  # a name is the server's word, and so never a local path
        with self.request("GET", url, stream=True) as response, target.open("wb") as file:
            try:
                file.writelines(response.iter_content(2**20))
            except requests.RequestException as error:
                raise ConnectionError("a download broke off") from error
        return target

    def _wait_out(self, response: "requests.Response", before: float) -> float:
        asked = [asked_pause(response, header) for header in ("RateLimit-Reset", "Retry-After")]
        seconds = max((each for each in asked if each and each <= 86_400), default=min(before, 60) + FIRST_PAUSE)
        self._wait_out_rate_limit(seconds)
        return seconds

    def send(
        self, method: str, url: str, *, file: Path | None = None, headers: Mapping[str, str] = {}, **content: Any
    ) -> "requests.Response":
        """One try. `url` is a path on the server, or an address that the server has given."""
        import requests

        login = self.login
        url = login.server + url if url.startswith("/") else url
        # An upload goes to a signed address, which an object store refuses if it also carries a login.
        own = dict(login.headers) if url.startswith(f"{login.server}/") else None
        if own is not None and not file and "data" not in content:  # that is an upload, or asks for the token
            own["Authorization"] = self._authorization()
        usual = ANSWER_SECONDS if login in _entities else FIRST_ANSWER_SECONDS
        seconds = self.timeout / 2 if self.timeout else usual  # half, so that there is time for a second try
        with file.open("rb") if file else nullcontext() as stream:
            if file:
                content["data"] = stream if file.stat().st_size else b""
            send = partial(
                self._session.request,
                method,
                url,
                headers={**(own or {}), **headers},
                auth=lambda request: request,  # or else requests looks in .netrc
                timeout=seconds,
                proxies=dict(login.proxies),
                verify=None if login.verifies else False,
                **content,
            )
            return self._exchange(send, requests.RequestException)

    def _authorization(self) -> str:
        if not (file := self.login.identity_token_file):
            return "Basic " + base64.b64encode(f"api:{self.login.key}".encode()).decode()
        if time.monotonic() > self._token_expiry:
            grant = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": file.read_text().strip()}
            granted = self.request("POST", "/oidc/token", data=grant).json()
            self._token, self._token_expiry = granted["access_token"], time.monotonic() + granted["expires_in"] / 2
        return f"Bearer {self._token}"

    def _clean(self, words: object) -> str:
        return super()._clean(str(words).replace(self.login.key or self._token or "\0", "***"))

    def _failure(self, status: int, words: str) -> TrainerSyncError:
        said = self._clean(words if status == 200 else f"{status}: {words}")
        if status in (401, 403):
            return PermanentError(
                f"{self.server} refused the login or the access ({said}). "
                "Check the entity, and run `wandb login --relogin` or set WANDB_API_KEY."
            )
        if status in (404, 405) and self.login not in _entities:
            return PermanentError(f"{self.server} is not a W&B server ({said}). Check WANDB_BASE_URL.")
        if status in (200, 409, 410) and re.search(r"(?i)created and deleted", words):
            return Deleted(f"{self.server} refused the request ({said}).")
        if status == 429:
            return TemporaryError(f"{self.server} keeps to its rate limit ({said}). Run the same command again later.")
        if status >= 500 or status in (408, 409) or (status == 200 and _PASSING.search(words)):
            return TemporaryError(f"{self.server} does not answer properly ({said}). Run the same command again.")
        return PermanentError(f"{self.server} refused the request ({said}).")
