"""Takes a session through the whole protocol, and kills itself after so many lasting effects.

It prints each thing that it was told is done.
"""

import os
import signal
import sys
from datetime import timedelta

import threadkeep

NOW = timedelta(0)


def main(url, name, effects):
    def effect():
        nonlocal effects
        if not (effects := effects - 1):
            os.kill(os.getpid(), signal.SIGKILL)

    def counting(owner, method, counts=lambda *arguments: True):
        original = getattr(owner, method)

        def counted(*arguments):
            result = original(*arguments)
            if counts(*arguments):
                effect()
            return result

        setattr(owner, method, counted)

    with threadkeep.open(url) as db:
        store, session = db._engine.store, db.session(name)
        objects = store.tier()._objects
        counting(store.driver, "transact", lambda tenant, operation, work: operation.writes)
        counting(store.driver, "call")
        counting(objects, "put")
        counting(objects, "delete")
        db.archive(NOW)
        session.append({"role": "user", "content": "more"})
        print("appended", flush=True)
        db.maintain(archive=NOW, grace=NOW)
        print("deleting", flush=True)
        session.delete()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
