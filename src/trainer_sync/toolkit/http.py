"""What the connections to tracking servers share: patience, rate limits, and transport failures as our errors.

Each tracker has its own session and login, and its own meaning for a status.
"""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import PermanentError, TemporaryError, TrainerSyncError, brief, root_cause
from ..privacy import scrub
from .readers import number
from .waiting import raise_if_stopped, shutdown, sleep, waiting

if TYPE_CHECKING:
    from requests import Response

# Until a server has answered, silence more likely means that it is dead than that it is busy.
FIRST_ANSWER_SECONDS = 5
ANSWER_SECONDS = 120
OUTAGE_SECONDS = 600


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


class HttpConnection:
    server: str
    """The address, without a login."""
    address_advice: str
    """What to check if nothing answers there."""
    certificate_advice: str

    def _clean(self, words: object) -> str:
        """Another program's words, fit for a message."""
        return brief(scrub(str(words)))

    def _exchange(self, send: Callable[[], "Response"], faults: type[Exception]) -> "Response":
        """One request. `faults` is what `send` raises if it gets no answer."""
        raise_if_stopped()
        try:
            with waiting(f"{self.server} to answer"):
                response = send()
        except faults as error:
            raise self._transport_failure(root_cause(error)) from None  # its text may hold a signed address
        if response.ok:
            shutdown.progressed.set()
        return response

    def _transport_failure(self, cause: BaseException) -> TrainerSyncError:
        if type(cause).__name__.startswith(("SSL", "CertificateError")) and "EOF" not in str(cause):
            return PermanentError(
                f"{self.server} failed the TLS check: {self._clean(cause)}. {self.certificate_advice}"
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
