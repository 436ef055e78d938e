"""The LangGraph checkpointer."""

from threadkeep.langgraph.recording import record
from threadkeep.langgraph.saver import ThreadkeepSaver

__all__ = ["ThreadkeepSaver", "record"]
