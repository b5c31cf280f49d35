"""HTTP to a W&B server: the login, rate limits, outages, and failures sorted into temporary and permanent."""

import base64
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ....errors import PermanentError, TemporaryError, TrainerSyncError
from ....model import Content
from ....privacy import scrub
from ....toolkit import backoff, sleep, waiting
from ....toolkit.http import (
    ANSWER_SECONDS,
    FIRST_ANSWER_SECONDS,
    OUTAGE_SECONDS,
    HttpConnection,
    Outage,
    Unreachable,
    asked_pause,
    page_text,
)
from ..login import Login

if TYPE_CHECKING:
    import requests

    from .session import Session

FIRST_PAUSE = 0.25
_TRIES = 3
_OUTAGE_TRIES = 45
_GIVEN_UP_SECONDS = 60
_LIMITED_SECONDS = 900
_TRANSIENT = re.compile(
    r"(?i)deadline exceeded|time[d ]*out|try again|bad connection|deadlock|internal (server )?error"
)
_SIGNED = re.compile(r"(?i)[?&](x-amz-signature|x-goog-signature|signature|sig)=")


class Account(NamedTuple):
    username: str | None
    entity: str | None


_accounts: dict[Login, Account] = {}
"""The account and default entity of each login that has worked, for all threads."""
_given_up: dict[str, float] = {}
"""When a server's outage last outlasted the wait. The requests that follow do not each wait as long again."""


class Deleted(PermanentError):
    """The id was a deleted run's, and cannot be used again."""


class Delayed(TemporaryError):
    """A request that must not go out late has met the rate limit. It was not applied, and the limit has passed."""


def still_rate_limited(server: str, detail: str = "") -> TemporaryError:
    cause = f" ({detail})" if detail else ""
    return TemporaryError(
        f"{server} keeps refusing requests over its rate limit{cause}. Run the same command again later."
    )


def _error_text(response: "requests.Response") -> str:
    """What the server says of a failure: the message in its JSON, or else its text."""
    try:
        body = response.json()
        errors = body.get("errors") or [body["error"]]
        return "; ".join(str(error["message"] if isinstance(error, dict) else error) for error in errors)
    except (ValueError, LookupError, AttributeError, TypeError):
        return page_text(response) or response.reason


def _identity_token(file: Path) -> str:
    try:
        return file.read_text().strip()
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not text"
        raise PermanentError(
            f"The identity token in {file} cannot be read ({reason}). "
            "Check WANDB_IDENTITY_TOKEN_FILE, or identity_token_file in W&B's settings."
        ) from None


class Connection(HttpConnection):
    address_advice = "Check WANDB_BASE_URL and the network."
    certificate_advice = "For a private authority, name its certificate in SSL_CERT_FILE or REQUESTS_CA_BUNDLE."
    header_advice = "Check WANDB_X_EXTRA_HTTP_HEADERS, WANDB_USERNAME and WANDB_USER_EMAIL, and W&B's settings files."

    def __init__(self, timeout: float | None, login: Login) -> None:
        self.timeout = timeout
        self.login = login
        self.server = scrub(self.login.server)
        self._token = ""
        self._token_expiry = 0.0
        if self.login.proxies:
            self.address_advice = "Check WANDB_BASE_URL, WANDB_HTTP_PROXY, WANDB_HTTPS_PROXY and the network."

    @cached_property
    def _session(self) -> "Session":
        from .session import Session

        return Session(self.login)

    def close(self) -> None:
        if session := vars(self).pop("_session", None):
            session.close()

    def account(self) -> Account:
        """The logged-in account. It is asked for once, before anything else, which tests the address and the login."""
        if self.login not in _accounts:
            viewer = self.query("query GetDefaultEntity { viewer { id entity username } }", {})["viewer"]
            if not viewer:
                raise self._failure(401, "it does not know this key")
            _accounts[self.login] = Account(viewer.get("username"), viewer["entity"])
        return _accounts[self.login]

    def default_entity(self) -> str | None:
        return self.account().entity

    def query(self, text: str, variables: Mapping[str, Any], *, urgent: bool = False) -> dict[str, Any]:
        response = self.request("POST", "/graphql", urgent=urgent, json={"query": text, "variables": variables})
        try:
            body = response.json(strict=False)
            if not body.get("errors"):
                return dict(body["data"])
        except (ValueError, LookupError, AttributeError, TypeError):
            raise self._failure(404 if self.login not in _accounts else 502, _error_text(response)) from None
        raise self._failure(200, _error_text(response))

    def request(self, method: str, url: str, *, urgent: bool = False, **content: Any) -> "requests.Response":
        """Waits out a rate limit or an outage. An urgent request is sent once, or not at all."""
        send = partial(self._within_rate_limit, method, url, urgent, content)
        began = time.monotonic()
        try:
            return send()
        except Outage as outage:
            if began < _given_up.get(self.server, -math.inf) + _GIVEN_UP_SECONDS:
                raise self._give_up(outage) from None
            if urgent:
                raise
            return self._retry_during_outage(outage, send, began)

    def _retry_during_outage(
        self, outage: Outage, send: Callable[[], "requests.Response"], began: float
    ) -> "requests.Response":
        end = began + (self.timeout or OUTAGE_SECONDS)
        pauses = backoff(2 * FIRST_PAUSE, 60 * FIRST_PAUSE)
        with waiting(
            lambda: f"the end of an outage, for up to {max(end - time.monotonic(), 0):.0f} s more: {outage.cause}"
        ):
            for pause in pauses if self.timeout else islice(pauses, _OUTAGE_TRIES):
                if (left := end - time.monotonic()) <= 0:
                    break
                sleep(min(pause, left))
                try:
                    return send()
                except Outage as error:
                    outage = error
        raise self._give_up(outage)

    def _give_up(self, outage: Outage) -> TemporaryError:
        _given_up[self.server] = time.monotonic()
        return TemporaryError(f"{outage.cause}. Run the same command again later, or wait longer with --timeout.")

    def _within_rate_limit(self, method: str, url: str, urgent: bool, content: dict[str, Any]) -> "requests.Response":
        faults = 0
        limited = 0.0
        while not (response := self._send_or_outage(method, url, content)).ok:
            failure = self._failure(response.status_code, _error_text(response))
            if response.status_code == 429 and limited < (self.timeout or _LIMITED_SECONDS):
                limited += self._wait_out(response, limited)
                if urgent:
                    raise Delayed(str(failure))
                continue
            faults += 1
            if urgent or faults == _TRIES or self.login not in _accounts or not isinstance(failure, TemporaryError):
                raise failure
            sleep(FIRST_PAUSE * 2**faults)
        return response

    def _send_or_outage(self, method: str, url: str, content: dict[str, Any]) -> "requests.Response":
        """One try. A server that was never reached raises no `Outage`: more likely, its address is wrong."""
        has_worked = self.login in _accounts
        try:
            response = self.send(method, url, **content)
        except Unreachable as error:
            if not has_worked:
                raise
            raise Outage(str(error).removesuffix(f". {self.address_advice}")) from None
        # Without TLS, a proxy gives such an answer for a host that does not exist.
        may_be_proxy = self.server.startswith("http:") and "http" in self._session.proxies_for(self.login.server)
        if response.status_code >= 500 and response.status_code != 501 and (has_worked or not may_be_proxy):
            detail = self._clean(f"{response.status_code}: {_error_text(response)}")
            raise Outage(f"{self.server} does not answer properly ({detail})")
        return response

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

    def _wait_out(self, response: "requests.Response", waited: float) -> float:
        """Sleep as long as the rate limit asks, and return those seconds."""
        asked = [asked_pause(response, header) for header in ("RateLimit-Reset", "Retry-After")]
        seconds = max((pause for pause in asked if pause and pause <= 86_400), default=min(waited, 60) + FIRST_PAUSE)
        self._wait_out_rate_limit(seconds)
        return seconds

    def send(
        self, method: str, url: str, *, file: Path | None = None, headers: Mapping[str, str] = {}, **content: Any
    ) -> "requests.Response":
        """One try. `url` is a path on the server, or an address that the server has given."""
        import requests

        login = self.login
        url = login.server + url if url.startswith("/") else url
        # An upload goes to a signed address, and the request for a token comes before the login.
        login_headers = self._headers_for(url, with_login=not file and "data" not in content)
        default_seconds = ANSWER_SECONDS if login in _accounts else FIRST_ANSWER_SECONDS
        seconds = self.timeout / 2 if self.timeout else default_seconds  # half, so that there is time for a second try
        with file.open("rb") if file else nullcontext() as stream:
            if file:
                content["data"] = stream if file.stat().st_size else b""
            send = partial(
                self._session.request,
                method,
                url,
                headers={**login_headers, **headers},
                timeout=seconds,
                proxies=self._session.proxies_for(url),
                verify=None if login.verifies else False,
                **content,
            )
            return self._exchange(send, requests.RequestException)

    def _headers_for(self, url: str, *, with_login: bool) -> dict[str, str]:
        """An object store gets the extra headers too, and refuses a signed address that also carries a login."""
        from .session import LOGIN_HEADERS

        login = self.login
        if not url.startswith(f"{login.server}/"):
            return {name: value for name, value in login.headers if name.lower() not in LOGIN_HEADERS}
        headers = dict(login.attribution) if url == f"{login.server}/graphql" else {}
        headers |= {name: value for name, value in login.headers if name.lower() != "authorization"}
        if with_login and not _SIGNED.search(url):
            headers["Authorization"] = self._authorization()
        return headers

    def _authorization(self) -> str:
        if not (file := self.login.identity_token_file):
            return "Basic " + base64.b64encode(f"api:{self.login.key}".encode()).decode()
        if time.monotonic() > self._token_expiry:
            grant = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": _identity_token(file)}
            granted = self.request("POST", "/oidc/token", data=grant).json()
            self._token = granted["access_token"]
            self._token_expiry = time.monotonic() + granted["expires_in"] / 2
        return f"Bearer {self._token}"

    def _clean(self, message: object) -> str:
        return super()._clean(str(message).replace(self.login.key or self._token or "\0", "***"))

    def _failure(self, status: int, message: str) -> TrainerSyncError:
        detail = self._clean(message if status == 200 else f"{status}: {message}")
        if status in (401, 403):
            return PermanentError(
                f"{self.server} refused the login or the access ({detail}). "
                "Check the entity, and run `wandb login --relogin` or set WANDB_API_KEY."
            )
        if status in (404, 405) and self.login not in _accounts:
            return PermanentError(f"{self.server} is not a W&B server ({detail}). Check WANDB_BASE_URL.")
        if status in (200, 409, 410) and re.search(r"(?i)created and deleted", message):
            return Deleted(f"{self.server} refused the request ({detail}).")
        if status == 429:
            return still_rate_limited(self.server, detail)
        if status >= 500 or status in (408, 409) or (status == 200 and _TRANSIENT.search(message)):
            return TemporaryError(f"{self.server} does not answer properly ({detail}). Run the same command again.")
        return PermanentError(f"{self.server} refused the request ({detail}).")
