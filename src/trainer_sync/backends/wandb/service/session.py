"""A session of `requests` that trusts, proxies and follows what the SDK's Go client does."""

import ipaddress
import ssl
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import BaseAdapter, HTTPAdapter

from ....errors import PermanentError
from ....privacy import scrub
from ..login import Login

LOGIN_HEADERS = ("authorization", "proxy-authorization", "cookie")
"""These are for the W&B server alone, even as extra headers."""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Adapter(HTTPAdapter):
    def __init__(self, login: Login, context: ssl.SSLContext | None) -> None:
        self._for_proxy = {name: value for name, value in login.headers if name.lower() == "proxy-authorization"}
        self._tls: dict[str, Any] = {"ssl_context": context} if context else {}
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **(options | self._tls))

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, **self._tls)

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        return {**super().proxy_headers(proxy), **self._for_proxy}


def _system_authorities() -> ssl.SSLContext:
    """With SSL_CERT_FILE and SSL_CERT_DIR. `requests` adds its own bundle, or REQUESTS_CA_BUNDLE."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # it refuses many a private authority that the SDK accepts
    return context


class Session(requests.Session):
    def __init__(self, login: Login) -> None:
        super().__init__()
        self._login = login
        self.headers["User-Agent"] = "trainer-sync"
        self.auth = lambda request: request  # or else requests looks in .netrc
        self.mount("http://", _Adapter(login, None))

    def get_adapter(self, url: str) -> BaseAdapter:
        if url.lower().startswith("https:") and not isinstance(self.adapters["https://"], _Adapter):
            self.mount("https://", _Adapter(self._login, _system_authorities() if self._login.verifies else None))
        return super().get_adapter(url)

    def proxies_for(self, url: str) -> dict[str, str]:
        """W&B's own setting comes first. The usual variables do not apply to this machine."""
        host = urlsplit(url).hostname or ""
        usual = {} if _is_loopback(host) else requests.utils.get_environ_proxies(url)
        return {**usual, **dict(self._login.proxies), **({"no_proxy": host} if _is_loopback(host) else {})}

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """After a redirect. `requests` would add the new host's netrc entry, or `default`."""
        before = str(response.request.url)
        after = str(prepared_request.url)
        if not self.should_strip_auth(before, after):  # type: ignore[no-untyped-call]
            return
        if response.request.method == "POST":  # its body has a run's data, or an identity token
            target = urlsplit(after)
            raise PermanentError(
                f"{scrub(self._login.server)} redirects to {scrub(f'{target.scheme}://{target.netloc}')}, but the "
                "login is for the first address only. Check WANDB_BASE_URL. "
                "A gateway's own login goes in WANDB_X_EXTRA_HTTP_HEADERS."
            )
        for name in LOGIN_HEADERS:
            prepared_request.headers.pop(name, None)
