"""Producers: a retry adds nothing, and one that has been replaced is fenced."""

from __future__ import annotations

import json
from typing import NamedTuple

from threadkeep.errors import Fenced, InvalidInput, OutOfOrder
from threadkeep.limits import checked_name

REMEMBERED_RUNS = 64
_MAX_NUMBER = 2**63 - 1


class Stamp(NamedTuple):
    """Which producer sent a batch, and its place in that producer's order."""

    producer: str
    epoch: int
    seq: int


def checked_stamp(producer: str | None, epoch: int, seq: int | None) -> Stamp | None:
    if producer is None and seq is None and epoch == 0:
        return None
    if producer is None or seq is None:
        raise InvalidInput("a batch from a producer needs both `producer` and `seq`")
    for name, number in (("epoch", epoch), ("seq", seq)):
        if not isinstance(number, int) or not 0 <= number <= _MAX_NUMBER:
            raise InvalidInput(f"`{name}` must be a whole number from 0 up, not {number!r}")
    return Stamp(checked_name("producer id", producer), epoch, seq)


class Producer(NamedTuple):
    """What a stream has accepted from one producer.

    Each of `runs` is `[seq, offset]`: from that batch on, a batch's last id was its seq plus the offset.
    """

    epoch: int
    next_seq: int
    runs: list[list[int]]

    @staticmethod
    def load(state: bytes | None) -> Producer:
        return Producer(*json.loads(state)) if state else Producer(0, 0, [])

    def dump(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    def expects(self, stamp: Stamp) -> bool:
        return stamp.seq == 0 if stamp.epoch > self.epoch else (stamp.epoch, stamp.seq) == (self.epoch, self.next_seq)

    def earlier_id(self, stamp: Stamp) -> int:
        """For a batch that is not expected: the id that it got before, or 0 if that is forgotten."""
        if stamp.epoch < self.epoch:
            raise Fenced(f"epoch {stamp.epoch} of the producer {stamp.producer!r} was replaced by epoch {self.epoch}")
        expected = self.next_seq if stamp.epoch == self.epoch else 0
        if stamp.seq > expected:
            raise OutOfOrder(f"the producer {stamp.producer!r} sent seq {stamp.seq}; expected seq {expected}")
        return next((stamp.seq + offset for seq, offset in reversed(self.runs) if seq <= stamp.seq), 0)

    def accept(self, stamp: Stamp, last_id: int) -> Producer:
        runs, offset = self.runs if stamp.epoch == self.epoch else [], last_id - stamp.seq
        if not runs or runs[-1][1] != offset:
            runs = [*runs[1 - REMEMBERED_RUNS :], [stamp.seq, offset]]
        return Producer(stamp.epoch, stamp.seq + 1, runs)
