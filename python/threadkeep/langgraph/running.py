"""What the graph that is running the caller says of itself. Its saver may not have heard of it yet."""

from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from threadkeep.history.entries import ROOT
from threadkeep.langgraph.saver import ThreadkeepSaver

CHECKPOINTER = "__pregel_checkpointer"


def setting(name: str) -> Any:
    config = var_child_runnable_config.get() or {}
    return config.get("configurable", {}).get(name) or config.get("metadata", {}).get(name)


def place_in(thread: str) -> tuple[str, bool]:
    """The root checkpoint that the caller runs from, if it runs in this thread, and whether its saver seals it."""
    if str(setting("thread_id")) != thread:
        return "", False
    saver = setting(CHECKPOINTER)
    return (setting("checkpoint_map") or {}).get(ROOT, ""), isinstance(saver, ThreadkeepSaver) and saver._codec.seals
