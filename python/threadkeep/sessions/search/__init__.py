"""Full-text search. A step only flags its thread; a search first indexes what was flagged.

The index holds hashes of words, and only nominates messages. Each is then read from its transcript
and checked, so a hit is always a message as it stands.
"""

from threadkeep.sessions.search.finding import Hit, Hits, find
from threadkeep.sessions.search.indexing import catch_up

__all__ = ["Hit", "Hits", "catch_up", "find"]
