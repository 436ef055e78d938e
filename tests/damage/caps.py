"""Running part of a test in a process whose memory and processor time are capped."""

import re
import resource
import signal
import sys
from pathlib import Path

import pytest

from tests.saver.support import fresh_processes, running

CAP_BYTES = 768 << 20
CAP_CPU_SECONDS = 60

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")


def capped(work, *arguments, cap_bytes=CAP_BYTES):
    with running(fresh_processes().Process(target=_under_caps, args=(cap_bytes, work, *arguments))):
        pass


def _under_caps(cap_bytes, work, *arguments):
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (used + cap_bytes,) * 2)
    signal.setitimer(signal.ITIMER_PROF, CAP_CPU_SECONDS)
    work(*arguments)
