"""The tables of LangGraph's own savers, as rows of bytes. Nothing here decodes a value."""

from threadkeep.store.stock.rows import (
    CheckpointRow,
    Outline,
    SplitCheckpoint,
    StockReader,
    StockWriter,
    Typed,
    WriteRow,
)

__all__ = ["CheckpointRow", "Outline", "SplitCheckpoint", "StockReader", "StockWriter", "Typed", "WriteRow"]
