"""Checkpoint savers side by side, through a real graph. They take turns, and each figure is a median.

`lmdb` and `swarmstate` join in if `langgraph-checkpoint-lmdb` and `swarmstate` are installed.
"""

import argparse
import asyncio
import gc
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint

from benches import corpus as corpora
from benches.contenders import FLOOR, Contender, fresh
from benches.corpus import Corpus, replay
from benches.timing import elapsed_ms
from tests.servers import Postgres

STEPS = 7
TURN_MESSAGES = STEPS + 1
ROUNDS = 15
CROWD = 32
CONFIG = {"configurable": {"thread_id": "t"}}
RIVALS = {"lmdb": "langgraph_checkpoint_lmdb", "swarmstate": "swarmstate"}

Figures = dict[str, float]
Trial = Callable[[], float]


def turn_of(script: Iterator[Any], thread: str = "t", earlier: int = 0) -> dict[str, Any]:
    messages = list(islice(script, earlier + TURN_MESSAGES))
    return {
        "input": {"messages": messages[: earlier + 1], "left": STEPS},
        "config": {"configurable": {"thread_id": thread}},
        "context": iter(messages[earlier + 1 :]),
    }


def grow(graph: Any, script: Iterator[Any], length: int) -> None:
    """The last ten turns are run step by step; what comes before them arrives as one input."""
    turns = min(10, max(1, length // TURN_MESSAGES))
    for turn in range(turns):
        graph.invoke(**turn_of(script, earlier=0 if turn else max(0, length - turns * TURN_MESSAGES)))


def in_turns(prepare: Callable[[ExitStack, Contender, Corpus, int], Trial | None]) -> Callable[..., Figures]:
    def measure(contenders: list[Contender], corpus: Corpus, length: int) -> Figures:
        with ExitStack() as stack:
            trials = {c.label: trial for c in contenders if (trial := prepare(stack, c, corpus, length))}
            rounds = [{label: trial() for label, trial in trials.items()} for _ in range(ROUNDS)]
        return {label: statistics.median(figures[label] for figures in rounds) for label in trials}

    return measure


def step(stack: ExitStack, contender: Contender, corpus: Corpus, length: int) -> Trial | None:
    """The saver alone: `put_writes` and `put` with one more message."""
    saver, script = stack.enter_context(contender.saver()), replay(corpus)

    def steps() -> Iterator[float]:
        messages, version = list(islice(script, length)), None
        config = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
        for n, message in enumerate(script):
            messages, version = [*messages, message], saver.get_next_version(version, None)
            versions, task = {"messages": version}, str(uuid.uuid4())
            checkpoint = {**empty_checkpoint(), "channel_values": {"messages": messages}, "channel_versions": versions}
            started = time.perf_counter()
            if n:
                saver.put_writes(config, [("messages", [message])], task)
            config = saver.put(config, checkpoint, {"source": "loop", "step": n, "parents": {}}, versions)
            yield 1000 * (time.perf_counter() - started)

    return steps().__next__ if contender.label == contender.name else None


def turn(stack: ExitStack, contender: Contender, corpus: Corpus, length: int) -> Trial:
    """One `invoke` of seven steps."""
    graph, script = contender.graph(stack.enter_context(contender.saver())), replay(corpus)
    grow(graph, script, length)
    return lambda: elapsed_ms(graph.invoke, **turn_of(script))


def read(
    stack: ExitStack, contender: Contender, corpus: Corpus, length: int, *, states: int, reopen: bool
) -> Trial | None:
    if contender.name == FLOOR:
        return None
    with contender.saver() as saver:
        grow(contender.graph(saver), replay(corpus), length)
    with contender.saver() as saver:
        found = [message.content for message in contender.graph(saver).get_state(CONFIG).values["messages"]]
    if found != [message.content for message in islice(replay(corpus), max(length, TURN_MESSAGES))]:
        raise SystemExit(f"{contender.label} read back other messages than it was given")

    def look(graph: Any) -> Any:
        return graph.get_state(CONFIG) if states == 1 else list(graph.get_state_history(CONFIG, limit=states))

    def reopened() -> float:
        with contender.saver() as saver:
            return elapsed_ms(look, contender.graph(saver))

    return reopened if reopen else partial(elapsed_ms, look, contender.graph(stack.enter_context(contender.saver())))


def disk(contenders: list[Contender], corpus: Corpus, length: int) -> Figures:
    """KiB that a thread adds, grown step by step with every checkpoint kept."""
    sizes = {}
    for contender in (contender for contender in contenders if contender.name != FLOOR):
        with contender.saver() as saver:
            contender.graph(saver).get_state(CONFIG)
        empty, script = contender.size(), replay(corpus)
        with contender.saver() as saver:
            graph = contender.graph(saver)
            for _ in range(length // TURN_MESSAGES):
                graph.invoke(**turn_of(script))
        sizes[contender.label] = (contender.size() - empty) / 1024
    written = islice(replay(corpus), length // TURN_MESSAGES * TURN_MESSAGES)
    return sizes | {"as JSON": sum(len(message.model_dump_json().encode()) for message in written) / 1024}


def crowd(contenders: list[Contender], corpus: Corpus, length: int) -> Figures:
    """Time per turn while `ainvoke` serves 32 threads at once."""

    contenders = [contender for contender in contenders if contender.name != "lmdb"]  # it has no async methods

    async def serve() -> Figures:
        times: dict[str, list[float]] = {contender.label: [] for contender in contenders}
        scripts = {label: [replay(corpus, n * length) for n in range(CROWD)] for label in times}
        async with AsyncExitStack() as stack:
            savers = [await stack.enter_async_context(contender.async_saver()) for contender in contenders]
            graphs = {c.label: c.graph(saver, asynchronous=True) for c, saver in zip(contenders, savers, strict=True)}
            for earlier in (length, 0, 0, 0):
                for label, graph in graphs.items():
                    turns = [turn_of(script, str(n), earlier) for n, script in enumerate(scripts[label])]
                    gc.collect()  # so that no saver pays for another's garbage
                    started = time.perf_counter()
                    await asyncio.gather(*(graph.ainvoke(**arguments) for arguments in turns))
                    times[label].append(1000 * (time.perf_counter() - started) / CROWD)
        return {label: statistics.median(samples[1:]) for label, samples in times.items()}

    return asyncio.run(serve())


MEASURES: dict[str, tuple[Callable[..., Figures], list[int]]] = {
    "step": (in_turns(step), [1000, 5000]),
    "turn": (in_turns(turn), [10, 1000]),
    "warm": (in_turns(partial(read, states=1, reopen=False)), [1000]),
    "cold": (in_turns(partial(read, states=1, reopen=True)), [1000]),
    "history": (in_turns(partial(read, states=20, reopen=False)), [1000]),
    "crowd": (crowd, [200]),
    "disk": (disk, [600]),
}


def plot(path: Path, measure: Callable[[str, int], Figures]) -> None:
    from matplotlib import pyplot, ticker

    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    colours: dict[str, str] = {}
    for panel, name, title, lengths in (
        (panels[0], "turn", "One turn of seven steps (ms)", [16, 64, 256, 1000, 2000]),
        (panels[1], "disk", "Disk, every checkpoint kept (KiB)", [32, 128, 320, 600]),
    ):
        figures = [measure(name, length) for length in lengths]
        for label in (label for label in figures[0] if label not in (FLOOR, "as JSON")):
            colour, width = colours.setdefault(label, f"C{len(colours)}"), 3 if label.startswith("threadkeep") else 1.3
            panel.loglog(lengths, [row[label] for row in figures], "o-", color=colour, lw=width, ms=4, label=label)
        panel.set(title=title, xlabel="Messages in the thread", xticks=lengths)
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if name == "turn" else (1,)))
        panel.minorticks_off()
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        panel.grid(alpha=0.25)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--messages", nargs="+", type=int, help="history lengths, in place of each measure's own")
    parser.add_argument("--savers", nargs="+", help="such as threadkeep, sqlite+delta, floor")
    parser.add_argument("--corpus", type=Path, help=corpora.read.__doc__)
    parser.add_argument("--postgres", action="store_true", help="compare on a throwaway PostgreSQL server")
    parser.add_argument("--plot", type=Path, help="draw time and disk against history length to this file")
    options = parser.parse_args()
    corpus = corpora.read(options.corpus) if options.corpus else corpora.built_in()
    on_files = ["threadkeep", "sqlite", "sqlite+delta", *(name for name in RIVALS if find_spec(RIVALS[name])), FLOOR]
    labels = options.savers or (["threadkeep-pg", "postgres", "postgres+delta"] if options.postgres else on_files)

    with ExitStack() as servers:
        postgres = servers.enter_context(Postgres(durable=True)) if options.postgres else None

        def measure(name: str, length: int) -> Figures:
            with ExitStack() as stack:
                contenders = [stack.enter_context(fresh(label, postgres)) for label in labels]
                figures = MEASURES[name][0](contenders, corpus, length)
            listed = "  ".join(f"{label} {figure:,.2f}" for label, figure in figures.items())
            print(f"{name} {length} ({'KiB' if name == 'disk' else 'ms'}): {listed}", flush=True)
            return figures

        if options.plot:
            plot(options.plot, measure)
            return
        for name in options.measures:
            for length in options.messages or MEASURES[name][1]:
                measure(name, length)


if __name__ == "__main__":
    main()
