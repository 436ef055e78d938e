"""The HTTP backend beside local files: a turn of a real graph, and what a single request costs.

`saver` opens a saver through a `threadkeep serve` of its own, for other benchmarks to use.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pydoc_data.topics import topics

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

import threadkeep
from benches.timing import elapsed_s
from threadkeep.langgraph import ThreadkeepSaver

HISTORIES = (10, 100, 1000)
STEPS_PER_TURN = 7
ROUNDS = 7
REQUESTS = 1000
MESSAGE_CHARACTERS = 1200
PROSE = " ".join(topics.values())


@contextmanager
def serving(location):
    """Yields the link of a server in another process."""
    command = [sys.executable, "-m", "threadkeep", "serve", "--db", str(location), "--port", "0", "--json"]
    environment = os.environ | {"THREADKEEP_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as server:
        try:
            yield json.loads(server.stdout.readline())["link"]
        finally:
            server.terminate()


@contextmanager
def saver(path, **options):
    with serving(path) as link, ThreadkeepSaver.from_conn_string(link, **options) as opened:
        yield opened


def text(number):
    start = number * MESSAGE_CHARACTERS % (len(PROSE) - MESSAGE_CHARACTERS)
    return f"{number} {PROSE[start : start + MESSAGE_CHARACTERS]}"


def agent(checkpointer):
    def has_finished(state):
        return all(isinstance(message, AIMessage) for message in state["messages"][-STEPS_PER_TURN:])

    graph = StateGraph(MessagesState)
    graph.add_node("step", lambda state: {"messages": [AIMessage(text(len(state["messages"])))]})
    graph.add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: END if has_finished(state) else "step")
    return graph.compile(checkpointer=checkpointer)


def compare_turns(folder):
    openers = {"http": saver, "file": ThreadkeepSaver.from_conn_string, "stock file": SqliteSaver.from_conn_string}
    print(f"{'ms a turn':<12}" + "".join(f"{name:>12}" for name in openers) + f"{'stock/http':>12}")
    with ExitStack() as stack:
        agents = {name: agent(stack.enter_context(opener(str(folder / name)))) for name, opener in openers.items()}
        for history in HISTORIES:
            config = {"configurable": {"thread_id": str(history)}}
            times = {name: [] for name in agents}
            for graph in agents.values():
                graph.invoke({"messages": [HumanMessage(text(number)) for number in range(history)]}, config)
            for number in range(ROUNDS):
                for name, graph in agents.items():
                    times[name].append(elapsed_s(graph.invoke, {"messages": [HumanMessage(text(number))]}, config))
            ms = {name: 1000 * statistics.median(taken) for name, taken in times.items()}
            print(f"{history:<12}" + "".join(f"{one:>12.1f}" for one in (*ms.values(), ms["stock file"] / ms["http"])))


def compare_requests(folder):
    path = folder / "requests"
    print(f"\n{'us a call':<16}{'read':>8}{'write':>8}")
    with serving(path) as link, threadkeep.open(path) as local:
        user_token = local.tokens.create(user="ada").secret
        with threadkeep.open(link) as own, threadkeep.open(link, token=user_token) as limited:
            for name, db in {"file": local, "server's token": own, "user's token": limited}.items():
                opened = db.saver()
                config = {"configurable": {"thread_id": name, "checkpoint_id": "1"}}
                reads = [elapsed_s(opened.get_tuple, config) for _ in range(REQUESTS)]
                writes = [elapsed_s(opened.put_writes, config, [("n", n)], str(n)) for n in range(REQUESTS)]
                print(f"{name:<16}" + "".join(f"{1e6 * statistics.median(taken):>8.0f}" for taken in (reads, writes)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_turns(Path(scratch))
        compare_requests(Path(scratch))
