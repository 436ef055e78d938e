"""Makes a file that is the same byte for byte each time, so that a seed always spoils the same thing in it.

It runs in a process of its own, in which chance and the clock are replaced before anything else is imported.
"""

import datetime
import itertools
import os
import pkgutil
import random
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

START_NS = 1_700_000_000 * 10**9


def make(function, path):
    """Calls `function(path)` there."""
    command = [sys.executable, "-m", __name__, f"{function.__module__}:{function.__name__}", path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": "0"})
    return path


class _Clock(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time_ns() / 1e9, tz)


def _at_once(pool, work, /, *arguments, **options):
    future = Future()
    future.set_result(work(*arguments, **options))
    return future


def _main(function, path):
    from threadkeep import _core

    random.seed(0)
    os.urandom, _core.random_number = random.randbytes, lambda: random.getrandbits(63)
    time.time_ns = itertools.count(START_NS, 10**6).__next__
    ThreadPoolExecutor.submit = _at_once  # a graph's writes then come in one order
    datetime.datetime = _Clock
    pkgutil.resolve_name(function)(path)


if __name__ == "__main__":
    _main(*sys.argv[1:])
