"""Durable, resumable event streams, stored in linear space and returned byte for byte.

`stream.py` is what callers hold. Appends go through `appender.py`, which commits what each
stream's `writer.py` plans. Reads go through `cursor.py`, and `hub.py` wakes those who follow.
"""

from threadkeep._core import Event
from threadkeep.streams.emitter import Emitter
from threadkeep.streams.events import EventPage, StreamInfo
from threadkeep.streams.stream import AsyncStream, Stream, Streams

__all__ = ["AsyncStream", "Emitter", "Event", "EventPage", "Stream", "StreamInfo", "Streams"]
