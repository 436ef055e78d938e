"""A real agent on a scripted model, saved by threadkeep and by LangGraph's SqliteSaver, then resumed.

Each saver runs the same conversation, which stops at a tool that wants approval. A new process
then opens the file, approves, and finishes the turn.
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from threadkeep.langgraph import ThreadkeepSaver

TURNS = 150
CONFIG = {"configurable": {"thread_id": "demo"}}
SAVERS = {"threadkeep": ThreadkeepSaver, "SqliteSaver": SqliteSaver}
MANUAL = "\n".join(topics.values())


def read_page(page: int) -> str:
    """Reads a page of Python's reference manual."""
    return MANUAL[page * 2000 :][:2000]


def publish() -> str:
    """Publishes the notes, if the user approves."""
    return f"Published: {interrupt('Publish the notes?')}"


class ScriptedModel(BaseChatModel):
    """Calls the tool that the user's message asks for, then reports what it returned."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *arguments: Any, **options: Any) -> ChatResult:
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(f"It says: {last.text[:200]}")
        else:
            page = last.text.split()[-1]
            name, args = ("read_page", {"page": int(page)}) if page.isdigit() else ("publish", {})
            reply = AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call-{len(messages)}"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def converse(name: str, path: Path) -> list[float]:
    """Returns how many seconds each turn took."""
    seconds = []
    with SAVERS[name].from_conn_string(str(path)) as saver:
        agent = create_agent(ScriptedModel(), [read_page, publish], checkpointer=saver)
        for question in [*(f"Read page {page}" for page in range(TURNS)), "Publish the notes"]:
            started = time.perf_counter()
            agent.invoke({"messages": [("user", question)]}, CONFIG)
            seconds.append(time.perf_counter() - started)
    return seconds


def resume(name: str, path: Path) -> list[str]:
    with SAVERS[name].from_conn_string(str(path)) as saver:
        agent = create_agent(ScriptedModel(), [read_page, publish], checkpointer=saver)
        return [message.text for message in agent.invoke(Command(resume="approved"), CONFIG)["messages"]]


def main() -> None:
    print(f"{'':12} {f'{TURNS} turns':>10} {'last ten':>14} {'disk':>10}   resumed in a new process")
    conversations = []
    for name in SAVERS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "history.db")
            seconds = converse(name, path)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                said = process.submit(resume, name, path).result()
            megabytes = path.stat().st_size / 1e6
        conversations.append(said)
        print(
            f"{name:12} {sum(seconds):8.1f} s {100 * sum(seconds[-11:-1]):6.1f} ms/turn {megabytes:7.2f} MB"
            f"   {len(said)} messages, ending {said[-1]!r}"
        )
    if conversations[0] != conversations[1]:
        raise SystemExit("The two savers read back different conversations.")


if __name__ == "__main__":
    main()
