"""Where objects are kept: what every such place offers, and the one that is a folder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from threadkeep.errors import InvalidInput, StorageError

"""The most that S3 takes in one request."""


class Objects(ABC):
    """Bytes by name. Any failure is a `StorageError`."""

    @abstractmethod
    def get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def put(self, name: str, data: bytes) -> None:
        """Durable when it returns. One that is cut short may leave a part behind."""

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None:
        """Up to `DELETE_BATCH`. Those that are missing count as deleted."""

    @abstractmethod
    def list(self, folder: str) -> dict[str, float]:
        """The names in a folder, each with the time in seconds when it was written."""


class Folder(Objects):
    def __init__(self, path: str) -> None:
        self._root = Path(path)

    def create(self) -> None:
        with self._failing("create"):
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync_folder(self._root.parent)

    def get(self, name: str) -> bytes | None:
        with self._failing("read"), suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def put(self, name: str, data: bytes) -> None:
        path = self._root / name
        with self._failing("write to"):
            # Never the root: if that has gone, its disk may not be mounted.
            for folder in reversed(path.parents[: name.count("/")]):
                with suppress(FileExistsError):
                    folder.mkdir(mode=0o700)
                    sync_folder(folder.parent)
            with open(path, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            sync_folder(path.parent)

    def delete(self, names: Sequence[str]) -> None:
        changed = set()
        with self._failing("delete from"):
            for name in names:
                with suppress(FileNotFoundError):
                    (path := self._root / name).unlink()
                    changed.add(path.parent)
            for folder in changed:
                sync_folder(folder)

    def list(self, folder: str) -> dict[str, float]:
        found = {}
        with self._failing("list"), suppress(FileNotFoundError), os.scandir(self._root / folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file(follow_symlinks=False):
                        found[f"{folder}/{entry.name}"] = entry.stat().st_mtime
        return found

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot {verb} the cold tier {self._root}: {error.strerror}") from error


def sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def canonical(given: str | os.PathLike[str]) -> str:
    """A tier's location as the database remembers it."""
    location = os.fspath(given)
    scheme, separator, _ = location.partition("://")
    if separator and scheme.lower() == "s3":
        from threadkeep.store.cold.bucket import Address

        return str(Address.parse(location))
    if separator:
        raise InvalidInput(f"a cold tier cannot be at a {scheme}:// URL: give a folder or s3://bucket/prefix")
    if not location or "\0" in location:
        raise InvalidInput(f"{location!r} is not a folder for the cold tier")
    return os.path.abspath(os.path.expanduser(location))


def objects_at(location: str) -> Objects:
    if location.startswith("s3://"):
        from threadkeep.store.cold.bucket import Address, Bucket

        return Bucket(Address.parse(location))
    return Folder(location)
