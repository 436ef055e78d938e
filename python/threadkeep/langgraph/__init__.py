"""The LangGraph checkpointer."""

from threadkeep.langgraph.saver import ThreadkeepSaver

__all__ = ["ThreadkeepSaver"]
