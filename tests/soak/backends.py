"""The three ways to a database, each with its own way to fill the disk and to lose the server.

A limit on the size of files stands in for SQLite's full disk, and a trigger for PostgreSQL's.
"""

import logging
import multiprocessing
import random
import resource
import socket
import threading
import uuid
from contextlib import suppress

import threadkeep
from tests import servers
from tests.patience import PATIENT
from tests.soak.killing import Killer
from threadkeep.server import create_app
from threadkeep.server.running import make_server

TOKEN = "the-soak-server's-own-token"

FORK = multiprocessing.get_context("fork")


class Sqlite:
    has_replies = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def create(self, folder):
        self.url = self.direct_url = str(folder / "history.db")
        threadkeep.open(self.direct_url, cold=folder / "cold").close()

    def start(self, chance):
        pass

    def disturb(self):
        """Takes the server away, if there is one, and says whether it did."""
        return False

    def stop(self):
        pass

    def limit_disk(self, workers, room):
        """`room` is in bytes, and `None` lifts the limit."""
        for process in workers:
            with suppress(ProcessLookupError):
                hard = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)[1]
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (hard if room is None else room, hard))


class Http(Sqlite):
    """The server is killed inside one of its own writes. Its port stays ours meanwhile."""

    has_replies = True

    def create(self, folder):
        super().create(folder)
        self._listener = socket.create_server((servers.HOST, servers.free_port()))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{servers.HOST}:{self._listener.getsockname()[1]}/?{PATIENT}"

    def start(self, chance):
        self._chance = chance
        self._doom, doomed = FORK.Pipe()
        self._server = FORK.Process(target=self._serve, args=(doomed, chance.random()), daemon=True)
        self._server.start()

    def _serve(self, doomed, seed):
        def await_doom():
            killer.is_doomed = doomed.recv()

        logging.getLogger("threadkeep").addHandler(logging.NullHandler())  # its clients hear of each failure
        db = threadkeep.open(self.direct_url)
        killer = Killer(db, random.Random(seed), bytearray(1))
        threading.Thread(target=await_doom, daemon=True).start()
        make_server(create_app(db, token=TOKEN)).run([self._listener])

    def disturb(self):
        self._doom.send(True)
        self._server.join(1)  # the workers may all be dead, and then it writes nothing
        self._end()
        self.start(self._chance)
        return True

    def _end(self):
        self._server.kill()
        self._server.join()

    def stop(self):
        self._end()
        self._listener.close()

    def limit_disk(self, workers, room):
        super().limit_disk([self._server], room)


class Postgres(Sqlite):
    has_replies = True

    def __enter__(self):
        self._server = servers.Postgres().__enter__()
        self._server.sql(
            """CREATE TABLE disk AS SELECT false AS is_full;
               CREATE FUNCTION need_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   IF (SELECT is_full FROM public.disk) AND random() < 0.3 THEN RAISE disk_full; END IF;
                   RETURN NULL;
               END $$"""
        )
        return self

    def __exit__(self, *_):
        self._server.__exit__()

    def create(self, folder):
        schema = f"soak_{uuid.uuid4().hex}"
        self.url = self.direct_url = f"{self._server.url}?schema={schema}&{PATIENT}"
        threadkeep.open(self.url, cold=folder / "cold").close()
        tables = self._server.sql("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])
        trigger = "CREATE TRIGGER room AFTER INSERT OR UPDATE ON {}.{} FOR EACH ROW EXECUTE FUNCTION need_room();"
        self._server.sql("".join(trigger.format(schema, table) for (table,) in tables))

    def disturb(self):
        self._server.restart()
        return True

    def limit_disk(self, workers, room):
        self._server.sql("UPDATE disk SET is_full = %s", [room is not None])


BACKENDS = {"sqlite": Sqlite, "postgres": Postgres, "http": Http}
