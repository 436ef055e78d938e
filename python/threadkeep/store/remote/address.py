"""Where a server is, and the token for it."""

import os
import re
from contextlib import suppress
from urllib.parse import SplitResult, parse_qsl, quote, urlsplit

from threadkeep.errors import Forbidden, InvalidInput

RECONNECT_TIMEOUT_S = 15


def checked_token(token: str) -> str:
    """`token` without the line end that a file leaves on it, if a header can carry it."""
    if not re.fullmatch(r"[!-~]{1,1024}", token := token.strip()):
        raise InvalidInput("a token is 1 to 1,024 printable ASCII characters, with no space")
    return token


def _https_proxy(authority: str) -> SplitResult | None:
    """What `HTTPS_PROXY` names, unless `NO_PROXY` names this server."""
    from urllib.request import getproxies, proxy_bypass

    if not (url := getproxies().get("https")) or proxy_bypass(authority):
        return None
    with suppress(ValueError):
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise InvalidInput("HTTPS_PROXY must be of the form http://[user:password@]host[:port]")


class Address:
    """Its text never holds the token."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url.strip())
            self.is_secure = parts.scheme == "https"
            self.host, self.port = parts.hostname or "", parts.port or (443 if self.is_secure else 80)
            self.authority = parts.netloc.encode("idna").decode()
        except ValueError:
            raise InvalidInput("the server's URL has a malformed host or port") from None
        if "@" in parts.netloc:
            raise InvalidInput("a server's URL takes no user or password: give token=, or set THREADKEEP_TOKEN")
        if not self.host or " " in self.authority:
            raise InvalidInput("the server's URL names no host")
        self.proxy = _https_proxy(self.authority) if self.is_secure else None
        self.prefix = quote(parts.path.rstrip("/"), safe="/%")
        self._text = f"{parts.scheme}://{self.authority}{self.prefix}"

        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        patience = options.pop("reconnect_timeout", str(RECONNECT_TIMEOUT_S))
        if options or not patience.isdecimal():
            raise InvalidInput("the only option of a server's URL is reconnect_timeout, a whole number of seconds")
        self.reconnect_timeout_s = int(patience)

        if token is None:  # the link that `threadkeep serve` prints ends in one
            token = dict(parse_qsl(parts.fragment)).get("token") or os.environ.get("THREADKEEP_TOKEN")
        if not token:
            raise Forbidden(f"{self} needs a token: give token=, or set THREADKEEP_TOKEN")
        self.token = checked_token(token)

    def __str__(self) -> str:
        return self._text
