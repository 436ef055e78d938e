"""The listing of a thread's folded blocks, with which its log begins."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self

from threadkeep import _core

LANE_STARTS = tuple(_core.Mirror().next_numbers)
"""The first item number of each lane."""

MESSAGE_LANES = (0, 1)
CARD_LANE = 3
CHUNK_LANE = 5


class Segment(NamedTuple):
    """A block of the items numbered from `first` up to `end`."""

    block: int
    key: int
    size: int  # before compression
    first: int
    end: int


class Pack(NamedTuple):
    """A block of entries whose checkpoint ids lie from `first` to `last`."""

    block: int
    key: int
    size: int
    first: str
    last: str
    marks: Sequence[int]


class Manifest(NamedTuple):
    segments: Sequence[Segment] = ()  # in order of number
    packs: Sequence[Pack] = ()  # oldest first, and later ones win
    next_numbers: Sequence[int] = LANE_STARTS
    versions: Sequence[int] = ()  # the last few, by which a write whose reply was lost recognises itself
    unpruned: int = 0  # checkpoints since the last pruning
    swept_bytes: int = 0  # the segments' size after the last sweep

    def flatten(self) -> tuple[Any, ...]:
        return ([*map(tuple, self.segments)], [*map(tuple, self.packs)], *self[2:])

    @classmethod
    def unflatten(cls, fields: Sequence[Any]) -> Self:
        return cls([*map(Segment._make, fields[0])], [*map(Pack._make, fields[1])], *fields[2:])

    def segments_of(self, numbers: list[int]) -> list[Segment]:
        """The segments that span any of these items."""
        found, numbers, position = [], sorted(numbers), 0
        while position < len(numbers):
            index = bisect_right(self.segments, numbers[position], key=attrgetter("first")) - 1
            if index >= 0 and numbers[position] < (segment := self.segments[index]).end:
                found.append(segment)
                position = bisect_right(numbers, segment.end - 1)
            else:
                position += 1
        return found
