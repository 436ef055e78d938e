"""Several callers, savers and processes on one database."""

import asyncio
import multiprocessing
import os
from contextlib import ExitStack

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage

from tests.patience import PATIENCE_S
from tests.saver.support import (
    Opener,
    ai,
    all_channels,
    ask,
    chat,
    contents,
    dialogue,
    fresh_processes,
    pipeline,
    reply,
    running,
    say,
    texts,
    thread,
    unblocked,
)


def test_sync_and_async_on_one_saver(open_saver):
    """One saver serves sync calls, async calls, sync calls inside a coroutine, and a second event loop."""
    names = [f"user-{n}" for n in range(4)]
    with open_saver() as saver:
        graph = chat(saver)

        async def serve(first, second):
            await asyncio.gather(*(graph.ainvoke(ask(f"{name} {first}"), thread(name)) for name in names))
            for name in names:
                say(graph, thread(name), f"{name} {second}")
            return [contents((await graph.aget_state(thread(name))).values) for name in names]

        for name in names:
            say(graph, thread(name), f"{name} 0")
        unblocked(asyncio.run, serve(1, 2))
        seen = unblocked(asyncio.run, serve(3, 4))
        assert seen == [dialogue(*(f"{name} {n}" for n in range(5))) for name in names]
        assert [texts(graph, thread(name)) for name in names] == seen


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_write_while_listing_history(open_saver, mode):
    """I can run a turn while I am part-way through the saver's history, and then read the rest of it."""
    with open_saver() as saver:
        graph = chat(saver)
        say(graph, thread(), "a", "b")
        expected = [saved.checkpoint for saved in saver.list(thread())]

        async def write_while_listing():
            history = saver.alist(thread())
            first = await anext(history)
            await graph.ainvoke(ask("c"), thread())
            return [first] + [saved async for saved in history]

        if mode == "async":
            listed = unblocked(asyncio.run, write_while_listing())
        else:
            history = iter(saver.list(thread()))
            first = next(history)
            unblocked(say, graph, thread(), "c", release=getattr(history, "close", None))
            listed = [first, *history]
        assert [saved.checkpoint for saved in listed] == expected
        assert texts(graph, thread()) == dialogue("a", "b", "c")


@all_channels
def test_two_savers_interleaved(open_saver, schema):
    """Two workers that take turns on one conversation each see what the other added, changed or removed."""
    with open_saver() as first, open_saver() as second:
        one, two = chat(first, schema), chat(second, schema)
        for graph, line in [(one, "a"), (two, "b"), (one, "c"), (two, "d")]:
            say(graph, thread(), line)
        assert texts(one, thread()) == texts(two, thread()) == dialogue("a", "b", "c", "d")
        two.update_state(thread(), {"messages": [HumanMessage("A", id="human-a"), RemoveMessage("ai-re b")]})
        say(one, thread(), "e")
        expected = ["A", "re a", "b", *dialogue("c", "d", "e")]
        assert texts(one, thread()) == texts(two, thread()) == expected
    with open_saver() as saver:
        assert texts(chat(saver, schema), thread()) == expected


def start_worker(openers, barrier, name):
    try:
        for open_saver in openers:
            barrier.wait(PATIENCE_S)
            with open_saver() as saver:
                say(chat(saver), thread(name), name)
    except BaseException:
        barrier.abort()
        raise


def test_processes_race_on_new_database(open_file):
    """Workers that start at the same moment on a database that does not exist yet all get their turn saved."""
    # A race is lost only now and then, so it is run on several new databases.
    openers = [Opener(f"{open_file.url}-{n}") for n in range(4)]
    names = [f"worker-{n}" for n in range(4)]
    context = fresh_processes()
    barrier = context.Barrier(len(names))
    with running(*(context.Process(target=start_worker, args=(openers, barrier, name)) for name in names)):
        pass
    for opener in openers:
        with opener() as saver:
            assert [texts(chat(saver), thread(name)) for name in names] == [dialogue(name) for name in names]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("how", ["sync", "async", "parent_closes_first"])
def test_saver_inherited_by_fork(open_saver, how):
    """A saver that was in use before my server forked works in the child, and no turn of either is lost."""
    context = multiprocessing.get_context("fork")
    go = context.Event()

    def turn(line):
        if how == "async":
            asyncio.run(graph.ainvoke(ask(line), thread()))
        else:
            graph.invoke(ask(line), thread())

    def child():
        assert go.wait(PATIENCE_S)
        turn("child")

    with ExitStack() as parent:
        graph = chat(parent.enter_context(open_saver()))
        turn("before")
        with running(context.Process(target=child)):
            turn("parent")
            if how == "parent_closes_first":
                parent.close()
            go.set()
        if how != "parent_closes_first":
            assert texts(graph, thread()) == dialogue("before", "parent", "child")
    with open_saver() as saver:
        assert texts(chat(saver), thread()) == dialogue("before", "parent", "child")


SUDDEN_EXIT = 9


def die_mid_run(open_saver):
    def deliver(state):
        os._exit(SUDDEN_EXIT)  # like a kill: nothing is closed or flushed

    with open_saver() as saver:
        say(chat(saver), thread("finished"), "a", "b")
        pipeline(saver, reply, deliver).invoke(ask("c"), thread("cut short"), durability="sync")


def test_killed_process_resumes(open_saver):
    """When my process dies without closing the saver, finished steps are kept and the run picks up after them."""

    def deliver(state):
        return {"messages": [ai("delivered")]}

    with running(fresh_processes().Process(target=die_mid_run, args=(open_saver,)), exit_code=SUDDEN_EXIT):
        pass
    with open_saver() as saver:
        assert texts(chat(saver), thread("finished")) == dialogue("a", "b")
        graph = pipeline(saver, reply, deliver)
        assert graph.get_state(thread("cut short")).next == ("deliver",)
        graph.invoke(None, thread("cut short"))
        assert texts(graph, thread("cut short")) == ["c", "re c", "delivered"]
