"""Objects in S3, R2 and the like. Credentials come from the environment, and are never stored."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from threadkeep.errors import InvalidInput, StorageError
from threadkeep.store.cold.objects import Objects

try:
    import obstore
    from obstore.exceptions import BaseError
    from obstore.store import S3Store
except ImportError as error:
    raise StorageError("a cold tier on S3 needs the `s3` extra: pip install 'threadkeep[s3]'") from error

RETRIES = 4
RETRY_FOR = timedelta(seconds=15)
REQUEST_TIMEOUT = timedelta(minutes=2)

_OPTIONS = ("endpoint", "region")
_first_user: int | None = None


class Address(NamedTuple):
    bucket: str
    prefix: str
    options: dict[str, str]

    @classmethod
    def parse(cls, url: str) -> Self:
        with suppress(ValueError):
            parts = urlsplit(url)
            options = dict(parse_qsl(parts.query, strict_parsing=True))
            endpoint = urlsplit(options.get("endpoint", "https://"))
            is_plain = "@" not in url and "@" not in endpoint.netloc and not (parts.fragment or endpoint.query)
            is_known = options.keys() <= set(_OPTIONS) and endpoint.scheme in ("http", "https")
            if parts.netloc and ":" not in parts.netloc and is_plain and is_known:
                return cls(parts.netloc, parts.path.strip("/"), options)
        raise InvalidInput(  # without the URL, which may hold a secret
            "cannot read this cold tier's URL: write s3://bucket/prefix, with ?endpoint=URL&region=NAME if need be,"
            " and put credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )

    def __str__(self) -> str:
        query = urlencode(sorted(self.options.items()), safe=":/")
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/") + (f"?{query}" if query else "")


class Bucket(Objects):
    def __init__(self, address: Address) -> None:
        self._address = address
        in_environment = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT", "")
        is_plain_http = address.options.get("endpoint", in_environment).startswith("http://")
        with self._failing("open"):
            self._store = S3Store(
                address.bucket,
                prefix=address.prefix or None,
                config=address.options,  # type: ignore[arg-type]
                client_options={"allow_http": is_plain_http, "timeout": REQUEST_TIMEOUT},
                retry_config={"max_retries": RETRIES, "retry_timeout": RETRY_FOR},
            )

    def get(self, name: str) -> bytes | None:
        with self._calling("read"), suppress(FileNotFoundError):
            return bytes(obstore.get(self._store, name).bytes())
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._calling("write to"):
            obstore.put(self._store, name, data, use_multipart=False)  # a crash would leave hidden parts

    def delete(self, names: Sequence[str]) -> None:
        with self._calling("delete from"):
            obstore.delete(self._store, list(names))

    def list(self, folder: str) -> dict[str, float]:
        with self._calling("list"):
            listed = obstore.list(self._store, folder).collect()
        return {entry["path"]: entry["last_modified"].timestamp() for entry in listed}

    @contextmanager
    def _calling(self, verb: str) -> Iterator[None]:
        global _first_user
        _first_user = _first_user or os.getpid()
        if _first_user != os.getpid():  # obstore's threads are gone, and a call would hang
            raise StorageError(
                f"cannot {verb} {self._address} in a process forked from one that had used it:"
                " fork earlier, or start processes with the 'spawn' method"
            )
        with self._failing(verb):
            yield

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n\nDebug source")[0]
            raise StorageError(f"cannot {verb} the cold tier {self._address}: {cause:.400}") from error
