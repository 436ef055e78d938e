"""A request's query, as the values that the API takes.

Ids travel here and not in the path, where browsers and proxies would rewrite their slashes and dots.
"""

from datetime import date
from urllib.parse import parse_qsl, unquote_plus

from starlette.requests import Request

from threadkeep.errors import InvalidInput


class Parameters:
    """Refuses a name that is not `accepted`, so that a misspelt filter never passes for no filter."""

    def __init__(self, request: Request, accepted: tuple[str, ...]) -> None:
        try:
            pairs = parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise InvalidInput("the query is not valid UTF-8") from None
        self._given: dict[str, str] = dict(pairs)
        if unknown := sorted(self._given.keys() - accepted):
            raise InvalidInput(
                f"there is no parameter {unknown[0]!r:.80} here; it takes: {', '.join(accepted) or 'none'}"
            )
        if len(self._given) < len(pairs):
            raise InvalidInput("a parameter is given twice")

    def text(self, name: str) -> str | None:
        return self._given.get(name)

    def required(self, name: str) -> str:
        if name not in self._given:
            raise InvalidInput(f"the parameter `{name}` is required")
        return self._given[name]

    def number(self, name: str, least: int = 0, most: int = 10**15) -> int | None:
        if (text := self.text(name)) is None:
            return None
        if not (text.removeprefix("-").isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise InvalidInput(f"`{name}` must be a whole number from {least:,} to {most:,}, not {text!r:.80}")
        return int(text)

    def flag(self, name: str) -> bool:
        if (text := self._given.get(name, "false").lower()) not in ("true", "false"):
            raise InvalidInput(f"`{name}` must be true or false, not {text!r:.80}")
        return text == "true"

    def day(self, name: str) -> date | None:
        text = self.text(name)
        try:
            return None if text is None else date.fromisoformat(text)
        except ValueError:
            raise InvalidInput(f"`{name}` must be a day, as in 2026-01-31, not {text!r:.80}") from None


def take_token(request: Request) -> str | None:
    """Removes `token=` from the query, which is where a server's access log reads the address from."""
    parts: list[bytes] = request.scope["query_string"].split(b"&")
    tokens = [part for part in parts if part.startswith(b"token=")]
    request.scope["query_string"] = b"&".join(part for part in parts if not part.startswith(b"token="))
    return unquote_plus(tokens[-1].removeprefix(b"token=").decode("latin-1")) if tokens else None
