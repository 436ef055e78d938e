"""Copying threads: in from LangGraph's stock savers, between threadkeep databases, and back out."""

from threadkeep.transfer.copying import copy
from threadkeep.transfer.report import CopyReport

__all__ = ["CopyReport", "copy"]
