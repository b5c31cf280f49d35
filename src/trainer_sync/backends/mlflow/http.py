"""Requests to a tracking server, with its failures sorted into temporary and permanent."""

import time
from typing import Any

from ...errors import PermanentError, TemporaryError, brief
from ...privacy import scrub_url
from . import sdk

_CONNECT_SECONDS = 4
# Until a server has answered once, silence more likely means that it is dead than that it is busy.
_FIRST_ANSWER_SECONDS, _ANSWER_SECONDS = 5, 120
_TRIES_WHEN_THROTTLED = 6
_not_before: dict[str, float] = {}
"""By server, for all threads: one 429 slows them all down."""


class NotFound(PermanentError):
    pass


def _root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


class Connection:
    def __init__(self, uri: str) -> None:
        self._uri, self.shown = uri, scrub_url(uri)
        self._store: Any = None
        self._answered = False

    def _credentials(self) -> Any:
        try:
            self._store = self._store or sdk.tracking_store(self._uri)
            return self._store.get_host_creds()
        except Exception as error:
            raise PermanentError(f"MLflow cannot use {self.shown}: {brief(error)}. Check the URI.") from error

    def _once(self, method: str, endpoint: str, options: dict[str, Any]) -> Any:
        credentials = self._credentials()
        time.sleep(max(_not_before.get(self._uri, 0) - time.monotonic(), 0))
        timeout = (_CONNECT_SECONDS, _ANSWER_SECONDS if self._answered else _FIRST_ANSWER_SECONDS)
        try:
            # Databricks' own client takes one number.
            response = sdk.request(
                credentials, method, endpoint, timeout=timeout if "http" in self._uri[:4] else timeout[1], **options
            )
        except Exception as error:
            cause = _root_cause(error)
            if "SSL" in type(cause).__name__ and "EOF" not in str(cause):
                raise PermanentError(
                    f"{self.shown} failed the TLS check: {brief(cause)}. See MLFLOW_TRACKING_SERVER_CERT_PATH."
                ) from error
            raise TemporaryError(
                f"The MLflow server at {self.shown} does not answer: {brief(cause)}. "
                "Check the address and that the server is running."
            ) from error
        self._answered = True
        return response

    def send(self, method: str, endpoint: str, **options: Any) -> Any:
        for tries in range(1, _TRIES_WHEN_THROTTLED + 1):
            response = self._once(method, endpoint, options)
            # A throttled request was not applied, so it alone can be repeated without a new lookup.
            if response.status_code != 429 or "data" in options or tries == _TRIES_WHEN_THROTTLED:
                break
            asked = response.headers.get("Retry-After", "")
            _not_before[self._uri] = time.monotonic() + (min(int(asked), 60) if asked.isdecimal() else 0.1 * 2**tries)
        if response.status_code >= 300:
            raise self._refusal(response)
        return response

    def _refusal(self, response: Any) -> Exception:
        status = response.status_code
        try:
            code, message = response.json()["error_code"], brief(response.json().get("message", ""))
        except (ValueError, KeyError, TypeError):
            code, message = "", response.reason
        said = f"The MLflow server at {self.shown} answered {status} ({message})."
        if status in (401, 403):
            return PermanentError(
                f"The MLflow server at {self.shown} refused the login ({status}). "
                "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
            )
        if code == "RESOURCE_DOES_NOT_EXIST":
            return NotFound(said)
        passing = status in (408, 429, 500, 502, 503, 504) and code != "FEATURE_DISABLED"
        if passing or code == "RESOURCE_ALREADY_EXISTS":
            return TemporaryError(f"{said} Run the same command again when it has recovered.")
        return PermanentError(f"{said} Check the address." if status == 404 else said)

    def call(self, method: str, endpoint: str, **body: Any) -> dict[str, Any]:
        """One call of the REST API. A list that is empty is absent from its reply."""
        response = self.send(method, f"/api/2.0/{endpoint}", **{"params" if method == "GET" else "json": body})
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise PermanentError(
                f"{self.shown} does not answer like an MLflow server. Check the address, and any login page before it."
            ) from None
