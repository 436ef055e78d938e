"""The versions of a checkpoint's channels."""

from threadkeep._core import random_number

FIRST_VERSION = f"{1:032}.{0:010}"


def next_version(current: str | int | float | None) -> str:
    """Sorts among the stock savers' versions. The random part keeps two forks' versions apart."""
    count = int(str(current).partition(".")[0]) if current else 0
    return f"{count + 1:032}.{random_number() >> 23:010x}"
