"""A flipped bit in a stored row or anywhere in the file gives the right history or a clear error."""

import random
from pathlib import Path

import pytest

import threadkeep
from tests.damage.support import THREADS, flipped, outcome, readers, seeds, sql
from threadkeep.errors import Damaged, ThreadkeepError


def read_all(path, names=THREADS):
    with threadkeep.open(path) as db:
        return {(name, way): outcome(read) for name in names for way, read in readers(db, name).items()}


@pytest.fixture(scope="module")
def truth(sound_file):
    found = read_all(sound_file)
    assert not any(isinstance(value, ThreadkeepError) for value in found.values())
    return found


def errors_among(found, truth):
    """Asserts that all the rest is right."""
    errors = {key: value for key, value in found.items() if isinstance(value, ThreadkeepError)}
    assert [key for key in found if key not in errors and found[key] != truth[key]] == []
    return errors


@seeds
@pytest.mark.parametrize("name", THREADS)
def test_a_flip_in_a_block_is_found(copies, truth, name, seed):
    rng = random.Random(f"{name}{seed}")
    for _ in range(8):
        path = next(copies)
        number, data = rng.choice(sql(path, "SELECT number, data FROM blocks WHERE thread = ?", name))
        sql(path, "UPDATE blocks SET data = ? WHERE thread = ? AND number = ?", flipped(data, rng), name, number)
        assert all(isinstance(error, Damaged) for error in errors_among(read_all(path, [name]), truth).values())
        with threadkeep.open(path) as db:
            assert [problem.thread for problem in db.check().problems] == [name]


@pytest.mark.parametrize("bit", [0, 1, 2, 5, 40, 63])
@pytest.mark.parametrize("column", ["version", "base"])
def test_a_flip_in_the_row_that_leads_to_the_log_is_found(copies, truth, column, bit):
    path, mask = next(copies), -(2**63) if bit == 63 else 1 << bit
    sql(path, f"UPDATE threads SET {column} = ({column} | ?1) & ~({column} & ?1)", mask)
    found = read_all(path)
    assert errors_among(found, truth).keys() == found.keys()


def fails_its_check(path):
    with threadkeep.open(path) as db:
        return not db.check().ok


@seeds
def test_a_flip_anywhere_in_the_file(copies, truth, seed):
    rng, noticed = random.Random(seed), 0
    for _ in range(60):
        path = Path(next(copies))
        data = bytearray(path.read_bytes())
        while not data[at := rng.randrange(len(data))]:  # most of the file is free space
            pass
        data[at] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        found = outcome(read_all, path)
        if isinstance(found, dict) and any(found[name, "latest"] is None for name in THREADS):
            assert fails_its_check(path)  # a key has no checksum, so a flip in one hides its thread
        else:
            noticed += isinstance(found, ThreadkeepError) or bool(errors_among(found, truth))
    assert noticed


@pytest.mark.parametrize("deleting", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_search_index_is_made_again(copies, seed, deleting):
    def hits(db):
        return [(hit.session.id, hit.message.id) for hit in db.search("apple", limit=None)]

    with threadkeep.open(path := next(copies)) as db:
        expected = hits(db)
    for shard, data in sql(path, "SELECT shard, data FROM search_shards"):
        sql(path, "UPDATE search_shards SET data = ? WHERE shard = ?", flipped(data, random.Random(seed)), shard)
    with threadkeep.open(path) as db:
        assert ["search index" in problem.message for problem in db.check().problems] == [True]
        if deleting:
            db.session("bystander").delete()
        assert hits(db) == expected != []
        assert db.check().ok


def test_a_flip_that_leaves_the_schema_without_valid_text(copies):
    path = Path(next(copies))
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE T\xc1BLE"))
    with pytest.raises(Damaged):
        threadkeep.open(path)
