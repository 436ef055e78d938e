import threading

import pytest

from threadkeep.errors import Refused
from threadkeep.store.threads import append_block


@pytest.mark.anyio
async def test_emitted_events_reach_followers_without_a_flush(db):
    stream = db.aio.stream("s")
    emitter, follower, event = stream.emitter(), stream.follow(), {"n": 0}
    for number in range(50):
        event["n"] = number
        await emitter.aemit(event)
    assert [(await anext(follower)).data["n"] for _ in range(50)] == list(range(50))
    await follower.aclose()


def test_a_full_buffer_holds_the_caller_up(db, monkeypatch):
    commit, may_commit = db._engine.store.commit, threading.Event()
    monkeypatch.setattr(db._engine.store, "commit", lambda writes: may_commit.wait() and commit(writes))
    monkeypatch.setattr("threadkeep.streams.emitter.BUFFER_BYTES", 1000)
    emitter = db.stream("s").emitter()
    caller = threading.Thread(target=lambda: [emitter.emit(bytes(600)) for _ in range(10)])
    caller.start()
    caller.join(0.1)
    was_held = caller.is_alive()
    may_commit.set()
    caller.join()
    emitter.flush()
    assert was_held and db.stream("s").info().events == 10


def test_a_refused_guard_stops_this_event_and_all_later_ones(db):
    db.session("t", create=True)
    guards = []
    stream = db._engine.streams.of_thread(db._tenant, "t", lambda: guards)
    stream.append("allowed")
    guards.append(append_block("t", -1, 1, 0, "", 0, b"", 1))  # names a version that the thread never had
    emitter = stream.emitter()
    emitter.emit("refused")
    with pytest.raises(Refused):
        emitter.flush()
    guards.clear()
    with pytest.raises(Refused):
        emitter.emit("would leave a hole")
    assert stream.append("next") == 2
    assert [event.data for event in stream.read()] == ["allowed", "next"]
