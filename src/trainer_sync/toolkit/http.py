"""What the connections to tracking servers share: patience, rate limits, and transport failures as our errors.

Each tracker has its own session and login, and its own meaning for a status.
"""

import os
import re
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import PermanentError, TemporaryError, TrainerSyncError, brief, root_cause
from ..patterns import lazy_pattern
from ..privacy import scrub
from .readers import number
from .waiting import raise_if_stopped, shutdown, sleep, waiting

if TYPE_CHECKING:
    from requests import Response

# Until a server has answered, silence more likely means that it is dead than that it is busy.
FIRST_ANSWER_SECONDS = 5
ANSWER_SECONDS = 120
OUTAGE_SECONDS = 600
_CERTIFICATE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_PUBLIC_HEADERS = lazy_pattern(
    r"(?i)accept.*|content-.*|connection|host|user-agent|x-mlflow-(workspace|client-version)"
)


class Silent(TemporaryError):
    """No answer came in time."""


class Unreachable(TemporaryError):
    """The connection failed."""


class Unanswered(Unreachable):
    """A gateway gave up, or the connection broke. The server may yet apply the request."""


class Outage(TemporaryError):
    """A server that is known to be there is down, which is worth a wait of minutes."""

    @property
    def cause(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.cause}. Run the same command again later."


def asked_pause(response: "Response", header: str = "Retry-After") -> float | None:
    """The seconds that a header asks for, as a number or as a date. None if it asks for none."""
    from email.utils import mktime_tz, parsedate_tz

    text = response.headers.get(header, "")
    date = parsedate_tz(text)
    seconds = mktime_tz(date) - time.time() if date else number(text)
    return seconds if seconds and seconds > 0 else None


def page_text(response: "Response") -> str:
    """The words of an error page, such as a proxy's."""
    return " ".join(re.sub(r"(?is)<(head|script|style)\b.*?</\1>|<[^<>]*>", " ", response.text[:10_000]).split())


def header_failure(error: BaseException, where: str, advice: str) -> PermanentError | None:
    """Ours, if `error` is about a header that cannot be sent. Its own text quotes the value, and lacks the name."""
    cause = root_cause(error)
    name = None
    # A tracker's client and its plugins add headers that we never see, so only the check that failed has the name.
    for frame, _ in traceback.walk_tb(cause.__traceback__):
        if frame.f_code.co_name in ("check_header_validity", "putheader"):
            header = frame.f_locals.get("header")
            name = header[0] if isinstance(header, tuple) else header
    if not isinstance(cause, ValueError) or not (name or re.match(r"Invalid .*header", str(cause))):
        return None
    name = name.decode("latin-1") if isinstance(name, bytes) else str(name or "")
    which = f"The header {name}" if re.fullmatch(r"[\w-]+", name) else "A header"  # a bad name may hold the value
    return PermanentError(
        f"{which} cannot be sent to {where}: it has a line break, a leading space, or another character that HTTP "
        f"does not allow. {advice}"
    )


def _is_missing_certificate(error: BaseException) -> bool:
    return isinstance(error, OSError) and re.match(r"Could not find .*TLS", str(error)) is not None


def _missing_certificates() -> str:
    """A sentence for each variable that names no file. OpenSSL passes over its own in silence."""
    paths = {name: os.environ.get(name) for name in _CERTIFICATE_VARIABLES}
    return "".join(
        f"{name} names {path}, which does not exist. "
        for name, path in paths.items()
        if path and not Path(path).exists()
    )


class HttpConnection:
    server: str
    """The address, without a login."""
    address_advice: str
    """What to check if nothing answers there."""
    certificate_advice: str
    header_advice: str
    """The settings that can supply a header."""
    _sent_headers: Mapping[str, str] = {}
    """The last value of each, since a server or a gateway may quote it."""

    def _clean(self, words: object) -> str:
        """Another program's words, fit for a message."""
        text = str(words)
        for name, value in self._sent_headers.items():
            # Without a scheme such as `Bearer`. A very short value would match ordinary words.
            if not _PUBLIC_HEADERS.fullmatch(name) and len(secret := re.sub(r"^\w+ ", "", value)) >= 6:
                text = text.replace(secret, "***")
        return brief(scrub(text))

    def _exchange(self, send: Callable[[], "Response"], faults: type[Exception]) -> "Response":
        """One request. `faults` is what `send` raises if it gets no answer."""
        raise_if_stopped()
        try:
            with waiting(f"{self.server} to answer"):
                response = send()
        except Exception as error:
            if failure := header_failure(error, self.server, self.header_advice):
                raise failure from None
            if not (isinstance(error, faults) or _is_missing_certificate(error)):
                raise
            raise self._transport_failure(root_cause(error)) from None  # its text may hold a signed address
        sent = {name: str(value) for name, value in response.request.headers.items()}
        self._sent_headers = {**self._sent_headers, **sent}
        if response.ok:
            shutdown.progressed.set()
        return response

    def _transport_failure(self, cause: BaseException) -> TrainerSyncError:
        unusable = f"{self.server} cannot be used: {self._clean(cause)}."
        if "WRONG_VERSION_NUMBER" in str(cause) or "record layer failure" in str(cause):
            return PermanentError(
                f"{unusable} It does not speak TLS, so try its address with http://. {self.address_advice}"
            )
        if _is_missing_certificate(cause):
            return PermanentError(f"{unusable} {_missing_certificates()}{self.certificate_advice}")
        if type(cause).__name__.startswith(("SSL", "CertificateError")) and "EOF" not in str(cause):
            return PermanentError(
                f"{self.server} failed the TLS check: {self._clean(cause)}. "
                f"{_missing_certificates()}{self.certificate_advice}"
            )
        if isinstance(cause, TimeoutError):
            return Silent(
                f"{self.server} does not answer: it is silent. {self.address_advice} "
                "If it is only slow, give it a longer --timeout."
            )
        kind = Unanswered if isinstance(cause, ConnectionResetError) else Unreachable
        return kind(
            f"{self.server} does not answer: it cannot be reached ({self._clean(cause)}). {self.address_advice}"
        )

    def _wait_out_rate_limit(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        with waiting(lambda: f"the rate limit of {self.server}, which asks for {end - time.monotonic():.0f} s more"):
            sleep(seconds)
