"""The clock that the comparisons share."""

import time
from collections.abc import Callable
from typing import Any


def elapsed_s(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def elapsed_ms(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    return 1000 * elapsed_s(work, *arguments, **options)
