"""What a store does alike on every database."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.store.support import append, ask, log, run
from threadkeep.errors import Closed, Conflict, InvalidInput, NotFound, Refused
from threadkeep.store import EVERYONE, Tenant, Write, connect, threads

ADA, BOB = Tenant("ada"), Tenant("bob")


@pytest.mark.parametrize("thread", ["plain", "", "'; -- :user tk.x $1 %s \\ {,}", "北京🙂", "NULL"])
def test_names_and_bytes_come_back_as_given(store, thread):
    blocks = [b"", bytes(range(256)), b"\0" * 3_000_000]
    assert store.commit([append(thread, number, data) for number, data in enumerate(blocks)]) == [None] * 3
    assert log(store, thread) == blocks
    assert {type(data) for data in log(store, thread)} == {bytes}
    assert store.run(EVERYONE, threads.list_threads, None, 10) == [(thread, "")]


def test_a_refused_write_leaves_nothing_and_spares_its_batch(store):
    half_good = Write(EVERYONE, [*append("b", 0).calls, *append("b", 5).calls])
    first, refused, last = store.commit([append("a", 0), half_good, append("c", 0)])
    assert (first, type(refused), refused.reason, last) == (None, Refused, threads.STALE, None)
    assert [log(store, thread) for thread in "abc"] == [[b"data"], [], [b"data"]]


def test_a_broken_constraint_is_invalid_input(store):
    (error,) = store.commit([Write(EVERYONE, [*append("a", 0).calls, threads.add_block("a", 0, b"again")])])
    assert isinstance(error, InvalidInput)
    assert log(store, "a") == []


def test_a_huge_batch_runs_in_order_and_whole(store):
    writes = [append("a", number, b"%d" % number) for number in range(10_000)]
    calls = [call for write in writes for call in write.calls]
    assert isinstance(store.commit([Write(EVERYONE, [*calls[:2000], calls[1]])])[0], Refused)
    assert log(store, "a") == []
    assert store.commit([Write(EVERYONE, calls)]) == [None]
    assert log(store, "a") == [b"%d" % number for number in range(10_000)]


def test_a_user_reaches_only_their_threads(store):
    assert store.commit([append("a", 0, tenant=ADA)]) == [None]
    assert isinstance(store.commit([append("a", 1, tenant=BOB)])[0], NotFound)
    with pytest.raises(NotFound):
        log(store, "a", BOB)
    assert store.run(BOB, threads.read_blocks, "a", [0]) == []
    assert log(store, "a", ADA) == [b"data"]


def test_threads_sort_by_their_bytes(store):
    names = ["b", "B", "a", "é", "_", "Z", "10", "9"]
    store.commit([append(name, 0) for name in names])
    assert [name for name, _ in store.run(EVERYONE, threads.list_threads, None, 10)] == sorted(names)


@pytest.mark.parametrize("names", [[], ["a"], ["a", "c", "no,such"]])
def test_lists(store, names):
    store.commit([append(name, 0) for name in "abc"])
    for test, wanted in ("IN", True), ("NOT IN", False):
        found = ask(store, f"SELECT thread FROM tk.threads WHERE thread {test} :names ORDER BY thread", names=names)
        assert found == [(name,) for name in "abc" if (name in names) == wanted]
    assert store.run(EVERYONE, threads.read_blocks, "a", list(range(len(names)))) == [(0, b"data")][: len(names)]


def test_numbers_keep_their_types(store):
    store.commit([append("a", number) for number in range(3)])
    (row,) = ask(
        store,
        "SELECT sum(number), avg(number), :big, :real, CAST(:digits AS INTEGER), ':text' FROM tk.blocks",
        big=-(2**63),
        real=0.1,
        digits="5000000000",
    )
    assert repr(tuple(row)) == repr((3, 1.0, -(2**63), 0.1, 5_000_000_000, ":text"))


def test_dump_restore_and_delete(store):
    blocks = [bytes([number]) * 3_000_000 for number in range(5)]
    store.commit([append("a", number, data) for number, data in enumerate(blocks)])
    dump = store.run(EVERYONE, threads.dump_thread, "a")
    for _ in range(2):
        store.run(EVERYONE, threads.restore_thread, "b", dump)
    store.commit([append("b", 5)])
    with pytest.raises(Conflict):
        store.run(EVERYONE, threads.restore_thread, "b", dump)
    store.run(EVERYONE, threads.delete_threads, ["a"])
    assert (log(store, "a"), log(store, "b")) == ([], [*blocks, b"data"])


def test_an_operation_that_raises_is_undone(store):
    def body(tx):
        assert tx.change("DELETE FROM tk.blocks") == 1
        raise NotFound("changed my mind")

    store.commit([append("a", 0)])
    with pytest.raises(NotFound):
        run(store, body, writes=True)
    assert log(store, "a") == [b"data"]


def test_a_read_sees_one_snapshot(store):
    def body(tx):
        before = tx.row("SELECT count(*) FROM tk.blocks")
        assert store.commit([append("a", 0)]) == [None]
        return before, tx.row("SELECT count(*) FROM tk.blocks")

    assert run(store, body) == ((0,), (0,))


def test_locked_rows_lose_no_update(store):
    def body(tx):
        (count,) = tx.row("SELECT messages FROM tk.threads WHERE thread = 'a' FOR UPDATE")
        tx.change("UPDATE tk.threads SET messages = :count", count=count + 1)

    store.commit([append("a", 0)])
    with ThreadPoolExecutor(16) as workers:
        list(workers.map(lambda _: run(store, body, writes=True), range(100)))
    assert ask(store, "SELECT messages FROM tk.threads") == [(100,)]


def _in_processes(count, work):
    children = [multiprocessing.get_context("fork").Process(target=work, args=(number,)) for number in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * count


def test_many_processes_set_up_at_once(url, open_store):
    together = multiprocessing.get_context("fork").Barrier(8)

    def work(number):
        together.wait()
        assert connect(url).commit([append(f"t{number}", 0)]) == [None]

    _in_processes(8, work)
    assert ask(open_store(url), "SELECT count(*) FROM tk.blocks") == [(8,)]


def test_forked_children_share_an_open_store(store):
    def work(child):
        for number in range(20):
            assert store.commit([append(f"t{child}", number)]) == [None]
            assert len(log(store, f"t{child}")) == number + 1
        store.close()

    store.commit([append("parent", 0)])
    _in_processes(3, work)
    assert ask(store, "SELECT count(*) FROM tk.blocks") == [(61,)]


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(Closed):
        log(store, "a")
    assert isinstance(store.commit([append("a", 0)])[0], Closed)
