"""`s.openai()` beside the OpenAI Agents SDK's `SQLiteSession`: `python -m benches.agents_sdk`.

A step is `add_items` of what one turn saves, then `get_items`. Both sides sync every commit.
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from agents import SQLiteSession

import threadkeep
from benches import corpus

LENGTHS = (10, 100, 1000, 4000)
STEPS = 200


def batches() -> Iterator[list[dict[str, Any]]]:
    """The corpus as the runner would save it: an input, or a reply with the results of its calls."""
    batch: list[dict[str, Any]] = []
    for number, message in enumerate(corpus.built_in()):
        if message["role"] == "user":
            batch.append(message)
        elif message["role"] == "tool":
            batch.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
        else:
            content = [{"type": "output_text", "text": message["content"], "annotations": []}]
            reply = {"id": f"msg_{number:032x}", "type": "message", "role": "assistant", "status": "completed"}
            batch.append(reply | {"content": content})
            for call in message.get("tool_calls", ()):
                batch.append(
                    {"id": f"fc_{number:032x}", "type": "function_call", "call_id": call["id"]} | call["function"]
                )
        if "tool_calls" not in message:
            yield batch
            batch = []


async def grow(session: Any, script: Iterator[list[dict[str, Any]]], length: int) -> None:
    while length > 0:
        batch = next(script)[:length]
        await session.add_items(batch)
        length -= len(batch)


async def step_ms(folder: Path, length: int) -> tuple[float, float]:
    """The two sides take turns. A session is left once it has grown by a tenth, so that it is timed at `length`."""
    steps_each = min(STEPS, max(1, length // 25))
    times: tuple[list[float], list[float]] = ([], [])
    with threadkeep.open(folder / "ours.db") as db:
        for number in range(STEPS // steps_each if length < 1000 else 1):
            stock = SQLiteSession(str(number), folder / "stock.db")
            sessions = (db.session(create=True).openai(), stock)
            for session in sessions:
                await grow(session, script := batches(), length)
                await session.get_items()
            for batch in islice(script, steps_each):
                for session, taken in zip(sessions, times, strict=True):
                    start = time.perf_counter()
                    await session.add_items(batch)
                    await session.get_items()
                    taken.append(1000 * (time.perf_counter() - start))
            assert await sessions[0].get_items() == await stock.get_items()
            stock.close()
    return statistics.median(times[0]), statistics.median(times[1])


async def disk_kib(folder: Path, length: int) -> tuple[int, int]:
    """Whole files, once closed."""
    with threadkeep.open(folder / "ours.db") as db:
        await grow(db.session().openai(), batches(), length)
    stock = SQLiteSession("one", folder / "stock.db")
    await grow(stock, batches(), length)
    stock.close()
    ours, theirs = (sum(file.stat().st_size for file in folder.glob(f"{side}.db*")) >> 10 for side in ("ours", "stock"))
    return ours, theirs


async def main() -> None:
    print(f"{'items':>6} {'ours ms':>9} {'stock ms':>9} {'faster':>7} {'ours KiB':>9} {'stock KiB':>10} {'share':>6}")
    for length in LENGTHS:
        with tempfile.TemporaryDirectory() as timed, tempfile.TemporaryDirectory() as sized:
            (ours, stock), (small, large) = await step_ms(Path(timed), length), await disk_kib(Path(sized), length)
        print(f"{length:6} {ours:9.2f} {stock:9.2f} {stock / ours:6.1f}x {small:9} {large:10} {small / large:6.0%}")


if __name__ == "__main__":
    asyncio.run(main())
