import json

import pytest

import threadkeep
from tests.runs.support import build, endings, texts
from threadkeep.langgraph import record

MODES = ["values", "updates", "messages", "checkpoints", "tasks", "debug", ["updates", "messages", "custom"]]


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_every_mode_is_stored_without_the_configs_secrets(sqlite_url, mode, version):
    with threadkeep.open(sqlite_url) as db:
        s = db.session()
        with s.run() as run:
            config = {"configurable": run.config["configurable"] | {"api_key": "s3cret"}}
            chunks = build(db).stream({"messages": ["work"]}, config, stream_mode=mode, version=version, subgraphs=True)
            passed = list(record(chunks, run))
        stored = [event.data for event in s.events()][1:-1]
    assert len(stored) == len(passed)
    assert "re: done" in json.dumps(stored)
    assert "s3cret" not in json.dumps(stored) and "threadkeep_lease" not in json.dumps(stored)


@pytest.mark.anyio
async def test_a_stream_holds_what_was_passed_through(db):
    stream = db.aio.stream("answer")
    chunks = build(db).astream({"messages": ["work"]}, {"configurable": {"thread_id": "t"}}, stream_mode="messages")
    passed = [chunk async for chunk in record(chunks, stream, event=lambda chunk: chunk[0].text or None)]
    assert [message.text for message, _ in passed] == ["", "done", "re: done"]
    assert [event.data for event in await stream.read()] == ["done", "re: done"]


@pytest.mark.anyio
async def test_a_stop_closes_the_graph_while_the_run_still_holds_the_session(db):
    s = db.session()
    s.send("work")
    with pytest.raises(threadkeep.Stopped):
        async with s.aio.run() as run:
            chunks = build(db).astream({"messages": []}, run.config, stream_mode="updates", durability="exit")
            async for chunk in record(chunks, run):
                if "model" in chunk:
                    await s.aio.stop()
    assert (texts(s)[0], s.inbox(), endings(s)) == ("work", [], ["stopped"])
