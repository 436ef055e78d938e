"""Threads: their items, checkpoints and transcripts, and the cache in front of them.

A thread is stored as a short *log* of blocks, one per commit, each holding the entries and items
that the commit added. Now and then the log is *folded*: its items go into compressed segments, its
entries into packs, and a new log starts with a *manifest* that lists them. A reader needs the log,
and fetches only the segments and packs that it turns out to want.

All of the meaning is here, in the client. The store only swaps a thread's version for a new one and
keeps blocks, so one implementation serves every database, an HTTP server and a cold tier.
"""

from threadkeep.history.draft import Draft
from threadkeep.history.history import DEFAULT_CACHE_BYTES, History
from threadkeep.history.thread import Thread

__all__ = ["DEFAULT_CACHE_BYTES", "Draft", "History", "Thread"]
