"""Short ways to fill a database, and to look at a cold tier from outside."""

import time
from datetime import timedelta
from pathlib import Path

import threadkeep
from tests.saver.support import noise
from tests.store.support import run
from threadkeep.store.cold.objects import objects_at

NOW = timedelta(0)
DAY = timedelta(days=1)


class Shelf:
    def __init__(self, location):
        self.location, self.objects = location, objects_at(location)

    def names(self):
        if self.location.startswith("s3://"):
            return sorted(self.objects.list(""))
        return sorted(str(path.relative_to(self.location)) for path in Path(self.location).rglob("*") if path.is_file())


def lines(name, count=4, length=400):
    return [f"{name} says {n} {noise((name, n), length)}" for n in range(count)]


def fill(scope, *names, count=4, length=400):
    for name in names:
        session = scope.session(name, create=True)
        for line in lines(name, count, length):
            session.append({"role": "user", "content": line})


def said(scope, name):
    return [message.text for message in scope.session(name).messages()]


def said_afresh(url, name):
    with threadkeep.open(url) as db:
        return said(db, name)


def ids(scope):
    return sorted(session.id for session in scope.sessions(1000))


def change(db, sql, **parameters):
    return run(db._engine.store, lambda tx: tx.change(sql, **parameters), writes=True)


def age(db, *names, days=40):
    """Makes it so many days since these sessions were written."""
    sql = "UPDATE tk.threads SET updated_at = updated_at - :us, written_at = written_at - :us WHERE thread IN :names"
    change(db, sql, us=days * 86_400 * 10**6, names=list(names))


def put_off_sweep(db):
    change(db, "INSERT INTO tk.settings VALUES ('swept_at', :now)", now=str(time.time_ns() // 1000))
