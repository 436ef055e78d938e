"""A kill after any step of archiving, bringing back or deleting loses nothing and leaks nothing."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import threadkeep
from tests.upkeep.support import NOW, change, fill, ids, lines, put_off_sweep, said_afresh

VICTIM = Path(__file__).with_name("victim.py")


def test_a_kill_at_every_step(direct_url, shelf):
    with threadkeep.open(direct_url, cold=shelf.location) as db:
        put_off_sweep(db)
        for effects in itertools.count(1):
            fill(db, name := f"killed after {effects}", count=2)
            done = subprocess.run([sys.executable, VICTIM, direct_url, name, str(effects)], capture_output=True)
            assert done.returncode in (0, -signal.SIGKILL), done.stderr.decode()
            if ids(db):
                found = said_afresh(direct_url, name)
                assert found == [*lines(name, 2), "more"] or (found == lines(name, 2) and not done.stdout)
            else:
                assert b"deleting" in done.stdout
            assert db.check().ok
            change(db, "UPDATE tk.loose_objects SET since = 1")  # long enough ago for an upload to count as dead
            assert db.maintain(archive=NOW, grace=NOW).problems == []
            assert len(shelf.names()) == len(ids(db)) and db.stats().objects_queued == 0
            db.prune(NOW)
            assert shelf.names() == []
            if done.returncode == 0:
                break
    assert effects > 15
