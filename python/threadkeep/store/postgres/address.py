"""Reading a PostgreSQL URL without ever repeating its password."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from threadkeep.errors import InvalidInput
from threadkeep.limits import MAX_SCHEMA_BYTES, checked_name

_OWN_OPTIONS = {"schema": "threadkeep", "pool_size": "10", "reconnect_timeout": "15"}
_LIBPQ_DEFAULTS = {
    "fallback_application_name": "threadkeep",
    "connect_timeout": "5",
    # With these a peer that has vanished is noticed within half a minute.
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_URL = re.compile(r"[^:]*://(?P<login>[^@/]*@)?(?P<place>[^?]*)\??(?P<query>.*)", re.DOTALL)


class Address:
    """Where a store is and how to reach it. As text it shows no secret."""

    def __init__(self, url: str) -> None:
        self.parameters, given = _parse(url)
        options, self.names_schema = _OWN_OPTIONS | given, "schema" in given
        self.schema = checked_name("schema", options["schema"])
        if not 0 < len(self.schema.encode()) <= MAX_SCHEMA_BYTES:
            raise InvalidInput(f"the schema's name must be 1 to {MAX_SCHEMA_BYTES} bytes long")
        self.pool_size = _whole_number(options, "pool_size", least=1)
        self.reconnect_timeout_s = _whole_number(options, "reconnect_timeout", least=0)

    def __str__(self) -> str:
        user, password, host, port, database = map(self.parameters.get, ("user", "password", "host", "port", "dbname"))
        login = f"{user or ''}{':***' if password else ''}@" if user or password else ""
        return f"postgresql://{login}{host or ''}{f':{port}' if port else ''}/{database or ''}"


def _parse(url: str) -> tuple[dict[str, Any], dict[str, str]]:
    """libpq's parameters, and the options that are ours."""
    parts = _URL.fullmatch(url)
    # A second @ means that part of a password would be taken for a host or a database, and shown.
    if parts and "@" not in parts["place"] and "\0" not in url:
        options, passed_on = {}, []
        for pair in filter(None, parts["query"].split("&")):
            name, _, value = pair.partition("=")
            if name in _OWN_OPTIONS:
                options[name] = unquote(value)
            else:
                passed_on.append(pair)
        with suppress(psycopg.Error, UnicodeError):  # their messages quote the URL
            given = conninfo_to_dict(f"postgresql://{parts['login'] or ''}{parts['place']}?{'&'.join(passed_on)}")
            if re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
                return {**_LIBPQ_DEFAULTS, **given, "client_encoding": "UTF8"}, options
    raise InvalidInput(
        "cannot read this PostgreSQL URL: write postgresql://user:password@host:port/database?option=value,"
        f" percent-encode any @, / or % in its parts, and use only libpq's options and {', '.join(_OWN_OPTIONS)}"
    )


def _whole_number(options: dict[str, str], name: str, *, least: int) -> int:
    if not re.fullmatch(r"\d{1,4}", options[name]) or int(options[name]) < least:
        raise InvalidInput(f"{name} must be a whole number from {least} to 9999, not {options[name]!r}")
    return int(options[name])
