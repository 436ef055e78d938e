"""Events in base64 are stored decoded, and a reader keeps the text of long ones between events."""

import base64
import random

import pytest

import threadkeep


@pytest.mark.parametrize("seed", range(5))
def test_snapshots_that_grow_shift_shrink_and_alternate_come_back_exactly(seed):
    chance = random.Random(seed)
    snapshots, events = [chance.randbytes(900), bytes(1500), chance.randbytes(3000)], []
    for _ in range(600):
        snapshot = snapshots[which := chance.choice([0, 0, 0, 1, 2])]
        cut = chance.randrange(len(snapshot))
        changed = [snapshot + chance.randbytes(4), snapshot[:cut] + b"?" + snapshot[cut:], snapshot[:-2]]
        snapshots[which] = chance.choices(changed, [8, 1, 1])[0]
        delta = chance.randbytes(chance.choice([1, 2, 3, 4, 95, 200]))
        head, foot = b"h" * chance.choice([0, 9, 9, 383, 384]), b"f" * chance.randrange(3)
        events.append(head + b'"' + base64.b64encode(delta + snapshots[which]) + b'"' + foot)
    with threadkeep.open(":memory:") as db:
        db.stream("reply").close(events)
        assert [event.data for event in db.stream("reply").follow()] == events
