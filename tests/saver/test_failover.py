"""PostgreSQL's own troubles: lost replies, restarts and poolers."""

import time

import pytest

from tests import servers
from tests.patience import PATIENCE_S, PATIENT
from tests.saver.support import Opener, Writer, ai, chat, dialogue, fresh_processes, noise, running, say, texts, thread

WORKERS, STEPS = 8, 30


def write_through_a_restart(opener, name, halfway):
    with opener() as saver:
        own, shared, messages = Writer(saver, name), Writer(saver, "shared"), []
        for step in range(STEPS):
            if step == STEPS // 2:
                halfway.wait(PATIENCE_S)
            messages.append(ai(f"{name} {step}"))
            own.put({"messages": messages})
            saver.put_writes(shared.put({"messages": messages}), [("notes", messages[-1].content)], "task")
            time.sleep(0.005)


def test_eight_processes_lose_nothing_through_a_restart(postgres, postgres_url):
    opener, context = Opener(f"{postgres_url}&{PATIENT}"), fresh_processes()
    names = [f"worker {n}" for n in range(WORKERS)]
    halfway = context.Barrier(WORKERS + 1)
    with running(*(context.Process(target=write_through_a_restart, args=(opener, name, halfway)) for name in names)):
        halfway.wait(PATIENCE_S)
        postgres.restart()

    def said(found):
        return [message.content for message in found.checkpoint["channel_values"]["messages"]]

    expected = {name: [[f"{name} {n}" for n in range(step + 1)] for step in range(STEPS)] for name in names}
    with opener() as saver:
        assert {name: [said(found) for found in saver.list(thread(name))][::-1] for name in names} == expected
        shared = list(saver.list(thread("shared")))
    assert sorted(map(said, shared)) == sorted(state for states in expected.values() for state in states)
    assert all(found.pending_writes == [("task", "notes", said(found)[-1])] for found in shared)


def test_a_write_whose_reply_is_lost_is_stored_once(postgres_url):
    with servers.Proxy(postgres_url) as proxy, Opener(proxy.url)() as saver:
        writer = Writer(saver)
        for step in range(4):
            saver.get_tuple(thread())
            proxy.drop_reply()
            writer.put({"messages": [ai(str(n)) for n in range(step + 1)]})
        assert [found.metadata["step"] for found in saver.list(thread())] == [3, 2, 1, 0]


@pytest.mark.parametrize("through", ["postgres_url", "pgbouncer_url"])
def test_a_call_is_one_round_trip_and_its_bytes_ignore_the_history(request, postgres, through):
    sent = []
    with servers.Proxy(request.getfixturevalue(through)) as proxy, Opener(proxy.url)() as saver:
        for length in (10, 2000):
            writer, messages = Writer(saver, length), [ai(noise(n)) for n in range(length)]
            for step in range(9):  # the last one counts, once statements are prepared
                proxy.reset()
                messages.append(ai(noise(-step - 1)))
                saver.put_writes(writer.put({"messages": messages}), [("notes", step)], "task")
                saver.get_tuple(thread(length))
            assert proxy.trips == 3
            sent.append(proxy.sent + proxy.received)
    assert sent[1] < sent[0] + 100


def test_a_graph_runs_behind_pgbouncer(pgbouncer_url):
    with Opener(pgbouncer_url)() as saver:
        say(chat(saver), thread(), "a", "b")
        saver.prune(["t"])
        assert texts(chat(saver), thread()) == dialogue("a", "b")
