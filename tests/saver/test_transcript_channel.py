"""The rules of `TranscriptChannel`, checked against the only stock saver that has them."""

import random

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from tests.saver.support import TranscriptState, ask, chat, dialogue, pipeline, reply, say, texts, thread


def outcome(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except TranscriptConflictError:
        return "conflict"
    except ValueError:
        return "invalid"


@pytest.mark.parametrize("seed", range(3))
def test_random_writes_are_accepted_and_refused_as_by_the_stock_saver(saver, seed):
    chance, stock, seen = random.Random(seed), InMemorySaver(), set()
    root = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    puts = [(root, _TranscriptRef("none", 0))]

    def usually(value, *others):
        return value if chance.random() < 0.9 else chance.choice(others)

    for step in range(250):
        parent, pointer = chance.choice(puts[-3:])
        forks = chance.random() < 0.3
        name = f"fork {step}" if forks or parent is root else pointer.transcript_id
        base = usually(chance.randint(0, pointer.head) if forks else pointer.head, 0, pointer.head + 1)
        head = base + chance.randrange(3)
        seqs = range(base + 1, usually(head, head + 1) + 1)
        entries = [_TranscriptEntry(seq, usually(f"m{seq}", "", "x"), HumanMessage(str(step), id="m")) for seq in seqs]
        fork = (usually(pointer.transcript_id, "none", None), base) if forks else (None, None)
        value = usually(_TranscriptWrite(name, base, head, entries, *fork), _TranscriptRef(name, head))
        versions = {"messages": f"{step}"}
        checkpoint = {**empty_checkpoint(), "channel_values": {"messages": value}, "channel_versions": versions}
        for _ in range(usually(1, 2)):  # the second is a replay
            result = outcome(stock.put, parent, checkpoint, {}, versions)
            assert outcome(saver.put, parent, checkpoint, {}, versions) == result
        seen.add(result if isinstance(result, str) else "stored")
        if not isinstance(result, str):
            puts.append((result, _TranscriptRef(name, head)))
        asked = {"config": root, "ref": chance.choice([chance.choice(puts)[1], _TranscriptRef(name, head)])}
        assert outcome(saver.get_transcript, **asked) == outcome(stock.get_transcript, **asked)
    assert seen == {"stored", "invalid", "conflict"}


def test_a_run_that_another_process_overtakes_forks_and_finishes(open_saver):
    with open_saver() as first, open_saver() as second:

        def overtaken(state):
            say(chat(second, TranscriptState), thread(), "other")
            return reply(state)

        say(chat(first, TranscriptState), thread(), "a")
        pipeline(first, overtaken, schema=TranscriptState).invoke(ask("b"), thread(), durability="sync")
        assert texts(chat(second, TranscriptState), thread()) == dialogue("a", "b")
