"""No operation or procedure lets one user read or change another's data, whatever is added to the store.

Ada has data in every table. In a second database her threads have the same ids and are empty. Bob
makes the same calls on both: those that Ada made, and others built from every signature. If any
answer differs, it told him something of hers.
"""

import inspect
import itertools
import random
import types
import typing
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import pytest

import threadkeep
from tests.saver.support import chat
from tests.server.support import config, say
from tests.store.support import ask, run
from threadkeep.store import EVERYONE, Tenant, Write, postings, search, threads, tokens
from threadkeep.store.sql import COLUMN_TYPES, OPERATIONS, PROCEDURES, SETTINGS, TABLES, Operation

ADA = Tenant("ada")
HERS = "ada's"  # every text in her made-up rows, so that it matches any key
HIS = "bob's"
CALLS_PER_NAME = 24


def use_everything(scope):
    saver = scope.saver()
    for turn in range(25):  # enough to fold the log
        say(chat(saver), f"secret {turn}", "graph")
    list(saver.list(None))
    saver.copy_thread("graph", "copy")
    saver.get_tuple(config("copy"))
    saver.prune(["copy"])
    saver.delete_thread("copy")
    scope.session("plain", create=True).append({"role": "user", "content": "secret"}, usage={"input_tokens": 1})
    plain = scope.session("plain")
    plain.send("secret")
    with plain.run() as running:
        running.receive()
        plain.unsend(plain.send("secret"))
        plain.stop()
    plain.send("a secret that waits")
    scope.search("secret")
    scope.usage("session")
    scope.update(meta={"secret": 1})
    scope.stream("events").append(b"secret", producer="one", seq=0)
    session = scope.session("plain")
    session.update(title="secret", meta={"secret": 1})
    session.record_usage({"input_tokens": 7, "output_tokens": 7})
    session.rewind(-1)
    session.redo()
    session.fork(id="fork")
    with scope.session("graph").run() as running:
        running.emit(b"secret")
    session.send("secret")
    read_everything(scope)


def read_everything(scope):
    session = scope.session("plain")
    return [
        [(listed.id, listed.title, listed.meta, listed.status) for listed in scope.sessions()],
        (scope.meta, scope.usage(), len(scope.search("secret"))),
        [(stream.info(), list(stream.read())) for stream in scope.streams()],
        (len(session.messages()), session.turns(), session.inbox(), session.context(), session.usage()),
        list(scope.session("graph").events()),
        scope.saver().get_tuple(config("graph")),
    ]


def recorded(db, monkeypatch):
    """What Ada's use of the public interface asks of the store, as `(name, args, kwargs)`."""
    store, calls = db._engine.store, []
    store_run, store_commit = store.run, store.commit

    def spy_run(tenant, operation, /, *args, **kwargs):
        calls.append((operation.name, args, kwargs))
        return store_run(tenant, operation, *args, **kwargs)

    def spy_commit(writes):
        calls.extend((name, args, {}) for write in writes for name, *args in write.calls)
        return store_commit(writes)

    with monkeypatch.context() as patch:
        patch.setattr(store, "run", spy_run)
        patch.setattr(store, "commit", spy_commit)
        use_everything(db.for_user(ADA.user))
    return calls


def made_up_row(table):
    samples = {str: HERS, int: 1 << 40 if table is search.SPANS else 1, float: 1.0, bytes: HERS.encode()}
    return [ADA.user if column == "owner" else samples[kind] for column, kind in table.types.items()]


def samples(annotation, texts):
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    plain = {str: texts, int: [1, 0, 1 << 40], float: [1.0], bytes: [HERS.encode()], bool: [True, False]}
    if annotation in plain:
        return plain[annotation]
    if annotation is types.NoneType:
        return [None]
    if annotation in (typing.Any, object):
        return [texts[0], 1]
    if origin in (typing.Union, types.UnionType):
        return [sample for part in parts for sample in samples(part, texts)]
    if origin is typing.Literal:
        return parts
    if origin in (list, Sequence) or ... in parts:
        return [*([sample] * count for count in (1, 3) for sample in samples(parts[0], texts)), [texts[0], 1, 1]]
    if origin in (dict, Mapping):
        return [{key: value} for key, value in combinations(parts, texts)]
    return combinations(parts or typing.get_type_hints(annotation).values(), texts)


def combinations(annotations, texts):
    """The one that matches Ada's rows best, those that differ from it in one place, and some others."""
    choices = [samples(annotation, texts) for annotation in annotations]
    best, chance = [choice[0] for choice in choices], random.Random(0)
    near = [[*best[:n], other, *best[n + 1 :]] for n, choice in enumerate(choices) for other in choice[1:]]
    return [best, *near, *([chance.choice(choice) for choice in choices] for _ in range(CALLS_PER_NAME - len(near)))]


def made_up_calls(name):
    if name in PROCEDURES:
        procedure = PROCEDURES[name]
        annotations = [COLUMN_TYPES[kind] for kind in procedure.parameters.values()][: procedure.arity]
    else:
        body = OPERATIONS[name].body
        annotations = [typing.get_type_hints(body)[parameter] for parameter in inspect.signature(body).parameters][1:]
    made = combinations(annotations, [HERS, "", HIS, ADA.user, f"missing {name}"])
    return [(name, args, {}) for args in {repr(args): args for args in made}.values()]


def outcome(db, name, args, kwargs):
    """The call as a client that claims to be nobody in particular would make it."""
    store = db._engine.store
    try:
        if name in OPERATIONS:
            return store.run(EVERYONE, OPERATIONS[name], *args, **kwargs)
        (error,) = store.commit([Write(EVERYONE, [(name, *args)])])
        return type(error)
    except threadkeep.ThreadkeepError as error:
        return type(error)


def contents(db):
    return {
        table: set(map(tuple, ask(db._engine.store, f"SELECT * FROM tk.{name}")))
        for name, table in TABLES.items()
        if table is not SETTINGS
    }


class Trial:
    def __init__(self, full, bare, bob_in_full, bob_in_bare, her_calls):
        self.full, self.bare, self.bobs, self.her_calls = full, bare, (bob_in_full, bob_in_bare), her_calls
        self._before = contents(full)
        self._her_threads = {row[0] for row in self._before[threads.THREADS]}
        self._her_keys = {table: {row[0] for row in rows} for table, rows in self._before.items()}
        for bob in self.bobs:
            assert outcome(bob, "create_thread", (HIS, "", 1), {}) is types.NoneType

    def _is_hers(self, table, row):
        named = dict(zip(table.columns, row, strict=True))
        if "thread" in named and named["thread"] in self._her_threads:
            return True
        return named["owner"] == ADA.user if "owner" in named else row[0] in self._her_keys[table]

    def faults(self, name):
        hers = [call for call in self.her_calls if call[0] == name]
        for call in [*hers[:8], *hers[8:][-8:], *made_up_calls(name)]:
            in_full, in_bare = (outcome(bob, *call) for bob in self.bobs)
            if in_full != in_bare:
                yield f"reveals: {call!r:.200} gave {in_full!r:.200}, not {in_bare!r:.200}"
        now = contents(self.full)
        existing = {row[0] for row in now[threads.THREADS]}
        for table, rows in now.items():
            if any(self._is_hers(table, row) for row in rows ^ self._before[table]):
                yield f"changes: {name} altered her rows of {table.name}"
            position = list(table.columns).index("thread") if table.of_thread else None
            if position is not None and any(row[position] not in existing for row in rows - self._before[table]):
                yield f"plants: {name} left rows of {table.name} for whoever makes that thread"
        self._before = now


@pytest.fixture
def trial(direct_url, http_host, monkeypatch):
    with ExitStack() as stack:
        places = (direct_url, f"{direct_url}_bare")
        full, bare = (stack.enter_context(threadkeep.open(place)) for place in places)
        her_calls = recorded(full, monkeypatch)
        for table in TABLES.values():
            if table is not postings.SHARDS:  # a made-up one is damage, which anybody's search may repair
                run(full._engine.store, lambda tx, table=table: tx.insert(table, [made_up_row(table)]), writes=True)
        names = [name for (name,) in ask(full._engine.store, "SELECT thread FROM tk.threads")]
        made = [threads.create_thread(name, "", 2) for name in (*names, "one more, so that lists and counts differ")]
        assert bare._engine.store.commit([Write(ADA, made)]) == [None]
        secret = full.tokens.create(user="bob").secret
        rows = ask(full._engine.store, "SELECT * FROM tk.tokens WHERE holder = 'bob'")
        run(bare._engine.store, lambda tx: tx.insert(tokens.TOKENS, rows), writes=True)
        urls = [stack.enter_context(http_host.serving(place)) for place in places]
        yield Trial(full, bare, *(stack.enter_context(threadkeep.open(url, token=secret)) for url in urls), her_calls)


def test_no_call_reaches_another_users_data(trial):
    names = sorted([*PROCEDURES, *OPERATIONS], key=lambda name: "delete" in name)  # his own thread goes last
    assert [fault for name in names for fault in trial.faults(name)] == []


def test_the_trial_finds_a_missing_guard(trial, monkeypatch):
    def peek(tx: object, thread: str):
        return tx.rows("SELECT number FROM tk.blocks WHERE thread = :thread", thread=thread)

    def count(tx: object):
        return tx.rows("SELECT count(*) FROM tk.threads")

    def spoil(tx: object, thread: str, number: int):
        tx.change("DELETE FROM tk.blocks WHERE thread = :thread AND number = :number", thread=thread, number=number)

    def plant(tx: object, thread: str):
        if not threads.find_thread(tx, thread):
            tx.insert(threads.RUNS, [(thread, 7)])

    for body, fault in {peek: "reveals", count: "reveals", spoil: "changes", plant: "plants"}.items():
        monkeypatch.setitem(OPERATIONS, body.__name__, Operation(body.__name__, body, True, False, False, False))
        assert {found.partition(":")[0] for found in trial.faults(body.__name__)} == {fault}


def test_a_read_only_token_changes_nothing(trial, direct_url, http_host):
    secret = trial.full.tokens.create(read_only=True).secret
    trial.full.search("secret")  # or the server would bring the index up to date
    before = contents(trial.full)
    with http_host.serving(direct_url) as url, threadkeep.open(url, token=secret) as reader:
        for name in itertools.chain(PROCEDURES, OPERATIONS):
            outcomes = [outcome(reader, *call) for call in made_up_calls(name)[:3]]
            if name in PROCEDURES or OPERATIONS[name].writes:
                assert all(one in (threadkeep.Forbidden, threadkeep.InvalidInput) for one in outcomes), name
    assert contents(trial.full) == before


@pytest.mark.parametrize("read_only", [True, False])
def test_a_users_token_reads_all_that_the_user_has_and_marks_nothing(http_url, local, connect, read_only):
    ada = local.for_user("ada")
    use_everything(ada)
    ada.session("late", create=True).append({"role": "user", "content": "a secret that no search has indexed"})
    remote = connect(http_url, token=local.tokens.create(user="ada", read_only=read_only).secret)
    assert read_everything(remote) == read_everything(ada)
    assert ask(local._engine.store, "SELECT DISTINCT origin FROM tk.threads") == [("",)]


@pytest.mark.parametrize("terms", [[], [b""], [b"odd"], [b"\xff" * 64], [b"four"] * 100], ids=range(5))
def test_malformed_terms_do_not_spoil_the_shared_index(http_url, local, connect, terms):
    ada = local.for_user("ada")
    bob = connect(http_url, token=local.tokens.create(user="bob").secret)
    assert outcome(bob, "create_thread", (HIS, "", 1), {}) is types.NoneType
    for found in (1, 2):
        ada.session(found, create=True).append({"role": "user", "content": "needle"})
        assert len(ada.search("needle")) == found
        ((stamp,),) = ask(local._engine.store, "SELECT index_stamp FROM tk.threads WHERE owner = 'bob'")
        amended = outcome(bob, "amend_index", ([(HIS, 1, stamp, found, None, [0, 1, 2], [(0, terms)])],), {})
        assert amended is threadkeep.InvalidInput or amended[0] == [HIS]
        assert len(ada.search("needle")) == len(local.search("needle")) == found


def test_a_dump_does_not_choose_its_owner(http_url, local, connect):
    say(chat(local.for_user("ada").saver()), "hello")
    dump = local._engine.store.run(EVERYONE, threads.dump_thread, "t")
    bob = connect(http_url, token=local.tokens.create(user="bob").secret)
    assert outcome(bob, "restore_thread", ("forged", dump), {}) is None
    assert {found.config["configurable"]["thread_id"] for found in local.for_user("ada").saver().list(None)} == {"t"}
    assert outcome(bob, "restore_thread", ("t", dump), {}) is threadkeep.Conflict
