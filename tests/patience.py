"""Waiting for what must happen. The limit is only there to end a test that has failed, so it is long."""

import time

PATIENCE_S = 120
PATIENT = f"reconnect_timeout={PATIENCE_S}"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
