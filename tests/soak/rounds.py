"""One round: a new database, workers that are killed and replaced, faults from outside, and an audit."""

import itertools
import mmap
import random
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.connection import wait

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

import threadkeep
from tests.saver.support import DeltaState, PlainState, TranscriptState
from tests.soak.backends import FORK, TOKEN
from tests.soak.graphs import AgentMail, Turns
from tests.soak.killing import Killer
from tests.soak.model import Journal, Model
from tests.soak.projects import Project
from tests.soak.subjects import Appends, Emits, Events, Mail, Produced
from tests.soak.worker import Worker

WORKERS = 3
KILLS_PER_FAULT = 4
FULL_DISK_S = 0.4
STUCK_S = 180
BACKUPS_AUDITED = 2
PARTS = ("savers", "sessions", "runs", "streams", "rewind", "upkeep")


def subjects_of(parts, folder):
    schemas = {"plain": PlainState, "delta": DeltaState, "transcript": TranscriptState}
    by_part = {
        "savers": [Turns(f"{name}-keep-{keep}", schemas[name], keep) for keep in (None, 3) for name in schemas],
        "sessions": [Appends("appends"), Mail("mail")],
        "runs": [Emits("emits"), AgentMail("agent")],
        "streams": [Events("events"), Produced("produced")],
        "rewind": [Project(f"project-{slot}", folder) for slot in range(WORKERS)],
    }
    return [subject for part in parts for subject in by_part.get(part, ())]


class Round:
    def __init__(self, backend, folder, seed, parts, *, is_sealed, plant):
        self.backend, self._folder, self._plant = backend, folder, plant
        self._chance, self._subjects = random.Random(seed), subjects_of(parts, folder)
        self.has_upkeep = "upkeep" in parts
        # A backup needs the objects that an archived thread has left, so a round does one or the other.
        self.has_backups = self._chance.random() < 0.6
        self.grace = timedelta(days=self.has_backups)
        self._serde = EncryptedSerializer.from_pycryptodome_aes(key=bytes(16)) if is_sealed else None
        self.journal, self.model = Journal(), Model()
        self._workers, self._lives = {}, itertools.count()

    def open(self, url):
        return threadkeep.open(url, serde=self._serde, token=TOKEN if url.startswith("http") else None)

    def backup(self, token):
        return self._folder / f"backup-{token}.db"

    def play(self, kills):
        self.backend.create(self._folder)
        self.backend.start(self._chance)
        try:
            self._torment(kills)
        finally:
            for process, _ in self._workers.values():
                process.kill()
                process.join()
            self.backend.stop()
            self._listen()
            self.journal.close()
        self._audit()
        return self.model

    def _torment(self, kills):
        """Exactly so many workers are started, and each lives until it is killed."""
        faults = itertools.cycle([self._restart, self._fill_disk])
        for number in range(kills):
            if number and number % KILLS_PER_FAULT == 0:
                next(faults)()
            self._await_deaths(WORKERS - 1)
            if self.model.problems:
                return
            self._spawn(min(set(range(WORKERS)) - self._workers.keys()))
        self._await_deaths(0)

    def _spawn(self, slot):
        owned = [subject for subject in self._subjects if not subject.is_shared][slot::WORKERS]
        subjects = owned + [subject for subject in self._subjects if subject.is_shared]
        worker = Worker(self, f"w{next(self._lives)}", subjects, random.Random(self._chance.random()))
        aimed = mmap.mmap(-1, 1)
        process = FORK.Process(target=self._work, args=(worker, aimed), daemon=True)
        process.start()
        self._workers[slot] = process, aimed

    def _work(self, worker, aimed):
        if self._plant:
            self._plant()
        worker.live(aimed)

    def _listen(self):
        for entry in self.journal.read():
            self.model.note(*entry)

    def _await_deaths(self, survivors):
        deadline = time.monotonic() + STUCK_S
        while len(self._workers) > survivors and not self.model.problems:
            wait([process.sentinel for process, _ in self._workers.values()], 0.1)
            self._listen()
            for slot, (process, aimed) in list(self._workers.items()):
                if (status := process.exitcode) == -signal.SIGKILL:
                    self.model.note("count", f"kills {Killer.PLACES[aimed[0]]}")
                    del self._workers[slot]
                elif status is not None:
                    self.model.problems.append(f"a worker ended by itself, with status {status}")
            if time.monotonic() > deadline:
                self.model.problems.append(f"a worker has been stuck for {STUCK_S} s")

    def _restart(self):
        if self.backend.disturb():
            self.model.note("count", "server restarts")

    def _fill_disk(self):
        workers = [process for process, _ in self._workers.values()]
        self._listen()
        self.model.note("disk", True)
        self.backend.limit_disk(workers, int(2 ** self._chance.uniform(12, 21)))
        time.sleep(FULL_DISK_S)
        self.backend.limit_disk(workers, None)
        self._listen()
        self.model.note("disk", False)

    @contextmanager
    def _noting(self, what):
        try:
            yield
        except Exception:
            self.model.problems.append(f"{what} fails its audit: {traceback.format_exc()}")

    def _audit(self):
        url, copies = self.backend.direct_url, self._read_backups()
        check = subprocess.run([sys.executable, "-m", "threadkeep", "--db", url, "check"], capture_output=True)
        if check.returncode:
            self.model.problems.append(f"threadkeep check: {(check.stdout + check.stderr).decode()}")
        with self.open(url) as db:
            for subject in self._subjects:
                with self._noting(subject.name):
                    self.model.judge(subject.name, tokens := subject.read(db), copies[subject])
                    subject.audit(db, tokens)

    def _read_backups(self):
        """A backup is a read of every subject. One that was cut short is whole, or is not there."""
        copies = {subject: [] for subject in self._subjects}
        made = [call for call in self.model.calls("backup") if call.result == [] or self.backup(call.token).exists()]
        for call in made[-BACKUPS_AUDITED:]:
            with self._noting(f"backup {call.token}"), self.open(str(self.backup(call.token))) as db:
                assert (report := db.check()).ok, report.problems
                for subject in filter(lambda subject: subject.is_in_backups, self._subjects):
                    copies[subject].append((call, subject.read(db)))
                self.model.note("count", "backups audited")
        return copies
