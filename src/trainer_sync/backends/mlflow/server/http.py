"""Requests to a tracking server, with its failures sorted into temporary and permanent."""

import base64
import configparser
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ....errors import PermanentError, TemporaryError, TrainerSyncError, UsageError, brief, root_cause
from ....patterns import lazy_pattern
from ....privacy import scrub, scrub_url
from ....toolkit.http import (
    ANSWER_SECONDS,
    FIRST_ANSWER_SECONDS,
    HttpConnection,
    Silent,
    Unreachable,
    asked_pause,
    header_failure,
    page_text,
)
from ....toolkit.http import Unanswered as Unanswered
from .. import sdk
from ..environment import chosen_workspace
from ..store import NotFound

_CONNECT_SECONDS = 4
_TRIES_WHEN_THROTTLED = 6
_LONGEST_PAUSE_SECONDS = 3600
_not_before: dict[str, float] = {}
"""By server, for all threads: one 429 slows them all down."""
# MLflow before 3.17 answers 400 when a batch repeats a stored NaN, and any MLflow when two writers add the same key.
_COLLISION = lazy_pattern(r"IntegrityError|UniqueViolation|UNIQUE constraint|Duplicate entry|duplicate key")
_ABOUT_THE_WORKSPACE = lazy_pattern(
    r"(?i)workspace '[^']*' (not found|does not exist)|workspaces? (apis )?(are|is) not (enabled|available)"
    r"|active workspace is required|^workspace name"
)
_PLUGINS = {"azureml": "azureml-mlflow", "arn": "sagemaker-mlflow"}


class Refused(PermanentError):
    """The server has understood the request, and has not applied it."""


class Unsupported(Refused):
    """The server has no such endpoint."""


class ServerFault(TemporaryError):
    """The server has failed over the request, with a 500."""


class WrongWorkspace(PermanentError):
    """The server lacks the chosen workspace. It says so as it does of a missing experiment, which could be made."""


def _error_in(response: Any) -> tuple[str, str]:
    """The error code and the message, wherever this server or the proxy before it has put them."""
    try:
        body = dict(response.json())
    except (ValueError, TypeError):
        return "", page_text(response)
    if isinstance(body.get("Error"), dict):  # Azure ML
        body |= body["Error"]
    code = str(body.get("error_code", ""))
    for field in ("message", "Message", "error", "detail"):
        if body.get(field):
            return code, str(body[field])
    return code, code


def _user_in(response: Any) -> str | None:
    """The name in the request's basic login, whichever setting it came from. One without a password may be a token."""
    scheme, _, login = response.request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        user, _, password = base64.b64decode(login).decode().partition(":")
        if scheme == "Basic" and password:
            return user
    return None


def _authority(url: str) -> str:
    """The login, host and port, as an HTTP client divides the URL."""
    return re.split(r"[/?#\\]", url)[2]


class Connection(HttpConnection):
    address_advice = "Check the address and that the MLflow server is running."
    certificate_advice = (
        "Name its authority's certificate in MLFLOW_TRACKING_SERVER_CERT_PATH. "
        "If it asks for one of yours, name that in MLFLOW_TRACKING_CLIENT_CERT_PATH."
    )
    header_advice = (
        "Check MLFLOW_TRACKING_TOKEN and MLFLOW_WORKSPACE, DATABRICKS_TOKEN or ~/.databrickscfg, "
        "and any plugin that adds headers."
    )

    def __init__(self, uri: str, timeout: Callable[[], float | None] = lambda: None) -> None:
        self.uri = uri
        self._tracking_uri = uri
        """What MLflow's plugins are told. For an `ArtifactServer` it differs from `uri`."""
        self._host = uri
        self.user: str | None = None
        """As whom the last request was sent, if that can be told."""
        self._info: dict[str, Any] | None = None
        self.server = self.shown = scrub_url(uri)
        self._timeout = timeout
        # The client would end the host at such a character, and then look up or quote the password's beginning.
        if re.match(r"https?://\*\*\*@", self.shown) and "@" not in _authority(uri):
            raise UsageError(f"The login in {self.shown} has a /, ?, # or \\. Write it as %2F, %3F, %23 or %5C.")
        self._login: Callable[[], Any] | None = None
        self._answered = False
        """Whether the last request got an answer."""
        self._silences = 0
        """How many requests in a row have got none."""
        self._silent_since = 0.0

    def credentials(self) -> Any:
        try:
            with sdk.talking_to(self._tracking_uri):
                self._login = self._login or sdk.login(self.uri, self._seconds_allowed())
                return self._login()
        except Exception as error:
            if failure := header_failure(error, self.shown, self.header_advice):
                raise failure from None
            if isinstance(cause := root_cause(error), ConnectionError | TimeoutError):
                raise TemporaryError(f"The login for {self.shown} does not answer: {brief(cause)}.") from error
            if isinstance(error, configparser.Error):  # its text quotes the password
                raise PermanentError("MLflow cannot read ~/.mlflow/credentials. Mend it; a % is written %%.") from None
            package = _PLUGINS.get(self.uri.partition(":")[0])
            plugin = f", and pip install {package}" if package else ""
            raise PermanentError(
                f"MLflow cannot use {self.shown}: {scrub(brief(error))}. Check the URI and the login{plugin}."
            ) from error

    def _seconds_allowed(self) -> float:
        """How long the next request may take."""
        seconds = ANSWER_SECONDS if self._answered else FIRST_ANSWER_SECONDS
        timeout = self._timeout()
        if not timeout:
            return seconds
        left = timeout - (time.monotonic() - self._silent_since) if self._silences else timeout
        if left <= 0:  # that call has been given up on
            self._silences = 0
            left = timeout
        # Half leaves time for another try.
        return float(max(min(seconds * 2**self._silences, timeout / 2, left), 0.1))

    def _wait_if_throttled(self) -> None:
        seconds = max(_not_before.get(self.uri, 0) - time.monotonic(), 0)
        if seconds > (self._timeout() or _LONGEST_PAUSE_SECONDS):
            raise PermanentError(
                f"The MLflow server at {self.shown} asks for a pause of {seconds:,.0f} s (429). "
                "Push again later, or with a longer --timeout."
            )
        if seconds:
            self._wait_out_rate_limit(seconds)

    def _request(self, credentials: Any, method: str, endpoint: str, **options: Any) -> Any:
        self._host = credentials.host
        with sdk.talking_to(self._tracking_uri):
            response = sdk.request(credentials, method, endpoint, **options)
        if "@" not in self.shown:  # a login in the URI is shown nowhere
            self.user = _user_in(response)
        return response

    def _transport_failure(self, cause: BaseException) -> TrainerSyncError:
        from requests.utils import get_environ_proxies, select_proxy

        message = f"{self.shown} cannot be used: {self._clean(cause)}."
        if isinstance(cause, ImportError):
            return PermanentError(f"{message} Install what MLFLOW_TRACKING_AUTH or MLFLOW_TRACKING_AWS_SIGV4 needs.")
        failure = super()._transport_failure(cause)
        with suppress(ValueError):  # no URL at all
            if proxy := select_proxy(self._host, get_environ_proxies(self._host)):
                variable = f"{urlsplit(self._host).scheme.upper()}_PROXY"
                through = scrub_url(proxy if "://" in proxy else f"http://{proxy}")
                return type(failure)(f"{failure} Requests go through {through}: see {variable} and NO_PROXY.")
        if self.uri == os.environ.get("MLFLOW_TRACKING_URI", "").rstrip("/"):
            return type(failure)(f"{failure} The address is that of MLFLOW_TRACKING_URI.")
        return failure

    def _send_once(self, method: str, endpoint: str, options: dict[str, Any]) -> Any:
        credentials = self.credentials()
        self._wait_if_throttled()
        seconds = self._seconds_allowed()
        began = time.monotonic()
        connect = seconds if self._timeout() else _CONNECT_SECONDS
        try:
            response = self._exchange(
                lambda: self._request(credentials, method, endpoint, timeout=(connect, seconds), **options), Exception
            )
        except Silent:
            if not self._silences:
                self._silent_since = began
            self._answered = False
            self._silences += 1
            raise
        self._answered = True
        self._silences = 0
        return response

    def send(self, method: str, endpoint: str, **options: Any) -> Any:
        """The response, or one of our errors if it is a refusal."""
        for tries in range(1, _TRIES_WHEN_THROTTLED + 1):
            response = self._send_once(method, endpoint, options)
            if response.status_code != 429:
                break
            _not_before[self.uri] = time.monotonic() + (asked_pause(response) or 0.1 * 2**tries)
            # A throttled request was not applied, so it alone can be repeated without a new lookup; a stream cannot.
            if "data" in options:
                break
        if response.status_code >= 300:
            raise self._refusal(response)
        return response

    def _login_advice(self, reason: str) -> str:
        if "Host header" in reason:
            return "Use a name that the server knows itself by, or add this one to its --allowed-hosts."
        if sdk.is_databricks(self.uri):
            return "Check the profile in ~/.databrickscfg, or DATABRICKS_HOST and DATABRICKS_TOKEN, and its rights."
        if plugin := os.environ.get("MLFLOW_TRACKING_AUTH"):
            return f"MLFLOW_TRACKING_AUTH leaves the login to the plugin {plugin}. Check that it is installed."
        return (
            "A login comes from MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD or ~/.mlflow/credentials, "
            "else from MLFLOW_TRACKING_TOKEN."
        )

    def _refusal(self, response: Any) -> Exception:
        status = response.status_code
        code, reason = _error_in(response)
        verb = "refused the login with" if status == 401 else "answered"
        # MLflow quotes a value that is too long in full, before it gives the reason.
        shown = re.sub(r"(?s)(value '.{20}).+(?=' had length)", r"\1...", reason[:100_000])
        message = f"The MLflow server at {self.shown} {verb} {status} ({self._clean(shown or response.reason)})."
        if _ABOUT_THE_WORKSPACE.search(reason) and not sdk.is_databricks(self.uri):
            return WrongWorkspace(f"{message} MLFLOW_WORKSPACE is {chosen_workspace() or 'not set'}.")
        if status in (401, 403):
            return Refused(f"{message} {self._login_advice(reason)}")
        if code in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            return NotFound(message)
        if status in (404, 405, 501) or code in ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED"):
            return Unsupported(f"{message} Check the address.")
        is_temporary = status in (408, 429, 500, 502, 503, 504) and code != "FEATURE_DISABLED"
        if is_temporary or code == "RESOURCE_ALREADY_EXISTS" or _COLLISION.search(reason):
            kind = {500: ServerFault, 502: Unanswered, 504: Unanswered}.get(status, TemporaryError)
            return kind(f"{message} Run the same command again when it has recovered.")
        return Refused(message)

    def call(self, method: str, endpoint: str, **body: Any) -> dict[str, Any]:
        """One call of the REST API. A list that is empty is absent from its reply."""
        path = endpoint if endpoint.startswith("/") else f"/api/2.0/{endpoint}"
        response = self.send(method, path, params=body) if method == "GET" else self.send(method, path, json=body)
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise PermanentError(
                f"{self.shown} does not answer like an MLflow server. Check the address, and any login page before it."
            ) from None

    def server_info(self) -> dict[str, Any]:
        """What the server says of its features. Empty for one that is too old to say, or does not let us ask."""
        if self._info is None:
            try:
                self._info = self.call("GET", "/api/3.0/mlflow/server-info")
            except (Unreachable, Silent):
                raise
            except TemporaryError:
                return {}
            except PermanentError:
                self._info = {}
        return self._info


class ArtifactServer(Connection):
    """A server for files alone, which a run's artifact URI names."""

    address_advice = "The run's artifact URI names this server. Check that it is running, and can be reached from here."

    def __init__(self, address: str, tracking_uri: str, timeout: Callable[[], float | None]) -> None:
        super().__init__(address, timeout)
        self._tracking_uri = tracking_uri
        self._login = lambda: sdk.artifact_login(address)


class ObjectStore(Connection):
    """The host of an address that a server has signed. An endpoint is that whole address, and gets no login."""

    address_advice = "The MLflow server sends its files there, so it must be within reach of this machine."
    certificate_advice = "Name its authority's certificate in REQUESTS_CA_BUNDLE, or see MLFLOW_S3_IGNORE_TLS."

    def __init__(self, signed_url: str, server: Connection) -> None:
        parts = urlsplit(signed_url)
        super().__init__(f"{parts.scheme}://{parts.netloc}", server._timeout)
        self._answered = True  # its answer to a part waits for all that is still in the network's buffers

    def credentials(self) -> None:
        return None

    def _request(self, credentials: Any, method: str, endpoint: str, **options: Any) -> Any:
        import requests

        verify = sdk.checks_object_store_certificates()
        # Without an `auth`, requests would add the default login of ~/.netrc.
        return requests.request(method, endpoint, auth=lambda request: request, verify=verify, **options)

    def _refusal(self, response: Any) -> Exception:
        code = re.search(r"<Code>(\w+)</Code>", response.text)  # the rest may quote the signature
        reason = code[1] if code else response.reason
        message = f"The object store at {self.shown} answered {response.status_code} ({reason})."
        if response.status_code in (408, 429) or response.status_code >= 500:
            return TemporaryError(f"{message} Run the same command again when it has recovered.")
        return Refused(f"{message} The MLflow server signed the address, so check its rights there.")
