"""One worker's life: calls at random, each noted in the journal, until it is killed."""

import asyncio
import errno
import itertools
import os
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress

import threadkeep
from tests.servers import Proxy
from tests.soak.chores import CHORES, Hindered
from tests.soak.killing import Killer
from tests.soak.model import digest

LIVES = [*range(6)] * 3 + [40]  # in steps before it is doomed; a long one has caches that go stale
LOSSY_LIVES = 0.5
TASKS = 3
PAUSE_S = 0.02
TRACE_CHARACTERS = 1800


class Worker:
    def __init__(self, round, name, subjects, chance):
        self._round, self._journal, self._subjects, self._chance = round, round.journal, subjects, chance
        self._tokens = (f"{name}x{number}x" for number in itertools.count())

    def live(self, aimed):
        url, chance, proxy = self._round.backend.url, self._chance, None
        if self._round.backend.has_replies and chance.random() < LOSSY_LIVES:
            proxy = ExitStack().enter_context(Proxy(url))
        self._db = self._open(proxy.url if proxy else url)
        killer, life = Killer(self._db, chance, aimed), chance.choice(LIVES)
        steps = {self._add: 8, self._read: 4, self._race: 4}
        if self._round.has_upkeep:
            steps |= {self._chore: 2, self._back_up: 0.2 * self._round.has_backups}
        for age in itertools.count():
            killer.is_doomed = age >= life
            if proxy:
                proxy.drop_reply(after=chance.randrange(8))
                dropped = proxy.dropped
            chance.choices(list(steps), steps.values())[0]()
            if proxy and proxy.dropped > dropped:
                self._journal.write("count", "lost replies")

    def _open(self, url):
        """Opening does not wait for a server that is away."""
        while True:
            with suppress(threadkeep.StorageError):
                return self._round.open(url)
            time.sleep(PAUSE_S)

    @contextmanager
    def _call(self, kind, subject):
        """Yields a new token, and a list for the result."""
        token, result = next(self._tokens), []
        self._journal.write("begin", kind, subject, token)
        try:
            yield token, result
        except threadkeep.Busy:
            self._journal.write("count", "calls that found a session busy")
            time.sleep(PAUSE_S)
        except asyncio.CancelledError:
            self._journal.write("count", "cancelled tasks")
        except Exception as error:
            trace = "".join(traceback.format_exception(error, chain=False)).encode("ascii", "replace").decode()
            self._journal.write("failed", token, _may_be_the_disk(error), trace[-TRACE_CHARACTERS:])
            time.sleep(PAUSE_S)
        else:
            self._journal.write("done", token, result)

    def _add(self):
        subject = self._chance.choice(self._subjects)
        with self._call("add", subject.name) as (token, _):
            subject.add(self._db, token)

    def _read(self):
        subject = self._chance.choice(self._subjects)
        with self._call("read", subject.name) as (_, result):
            result += digest(subject.read(self._db))

    def _race(self):
        """Adds from several tasks at once, and cancels some of them."""

        async def add(subject):
            if self._chance.random() < 0.5:
                delay_s = 10 ** self._chance.uniform(-4, -1)
                asyncio.get_running_loop().call_later(delay_s, asyncio.current_task().cancel)
            with self._call("add", subject.name) as (token, _):
                await subject.aadd(self._db, token)

        async def add_all():
            await asyncio.gather(*map(add, filter(lambda subject: subject.aadd, chosen)), return_exceptions=True)

        chosen = self._chance.sample(self._subjects, min(TASKS, len(self._subjects)))
        asyncio.run(add_all())

    def _chore(self):
        chore = self._chance.choice(CHORES)
        with self._call("chore", chore.__name__) as (token, _):
            chore(self._db, token, self._round.grace)

    def _back_up(self):
        with self._open(self._round.backend.direct_url) as db, self._call("backup", "backup") as (token, _):
            db.backup(self._round.backup(token))


def _may_be_the_disk(error):
    """The limit on the size of files also stops the project's edits, the cold tier and backups."""
    return isinstance(error, threadkeep.DiskFull | Hindered) or os.strerror(errno.EFBIG) in str(error)
