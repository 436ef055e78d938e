"""A stock saver's rows have no checksums. One that is spoiled is copied or reported, and harms no other thread."""

import random
import shutil

from langgraph.checkpoint.sqlite import SqliteSaver

import threadkeep
from tests.damage import repeatable
from tests.damage.support import mutated, seeds, sql
from tests.saver.support import chat, dialogue, say, texts, thread

CASES = 30


def populate(path):
    with SqliteSaver.from_conn_string(path) as stock:
        for name in ("bad", "good"):
            say(chat(stock), thread(name), "a", "b")


@seeds
def test_a_spoiled_row_fails_only_its_own_thread(tmp_path, seed):
    rng, failures = random.Random(seed), 0
    repeatable.make(populate, tmp_path / "sound.db")
    for case in range(CASES):
        source = shutil.copy(tmp_path / "sound.db", tmp_path / f"{case}.db")
        table, column = rng.choice([("checkpoints", "checkpoint"), ("checkpoints", "metadata"), ("writes", "value")])
        row, data = rng.choice(sql(source, f"SELECT rowid, {column} FROM {table} WHERE thread_id = 'bad'"))
        sql(source, f"UPDATE {table} SET {column} = ? WHERE rowid = ?", mutated(data, rng), row)
        with threadkeep.open(":memory:") as db:
            failed = threadkeep.copy(source, db).failed
            assert failed.keys() <= {"bad"}
            assert texts(chat(db.saver()), thread("good")) == dialogue("a", "b")
            assert db.check().problems == []
            failures += len(failed)
    assert 0 < failures < CASES
