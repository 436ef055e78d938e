"""Giving stored events other content, under the ids that they have."""

from collections.abc import Callable, Iterator
from itertools import islice

from threadkeep._core import EventDecoder, EventEncoder
from threadkeep.errors import Damaged
from threadkeep.store.stream_upkeep import read_packs, replace_pack
from threadkeep.store.streams import Head
from threadkeep.streams.events import Address, Frozen
from threadkeep.streams.stream import Streams
from threadkeep.streams.writer import Append


def edit_events(streams: Streams, address: Address, edit: Callable[[list[Frozen]], list[Frozen]]) -> None:
    """`edit` is given all the events so far, and returns as many. Run `erase_freed` afterwards."""
    streams.batcher.run(Append(address, [], 0, packs=True))  # later appends then build on none of them
    while not _try_editing(streams, address, edit):
        pass


def _try_editing(streams: Streams, address: Address, edit: Callable[[list[Frozen]], list[Frozen]]) -> bool:
    store, wrapper = streams.store, streams.wrapper
    row, packs = store.run(address.tenant, read_packs, address.key)
    head, held = Head(*row), []
    for after, (last, data) in zip([head.gone, *(pack[0] for pack in packs)], packs, strict=False):
        decoder = EventDecoder(after, lambda text: (text,))
        decoder.feed([wrapper.open(data, head.origin)])
        held.append([event.data for event in decoder])
        if decoder.position != last:
            raise Damaged(f"{address} has lost the events after {decoder.position}")
    edited = iter(edit([event for events in held for event in events]))
    for (last, data), old in zip(packs, held, strict=True):
        if (new := [*islice(edited, len(old))]) != old:
            made = [(end, size, wrapper.close(pack)) for end, size, pack in _packs(last - len(new), new)]
            if not store.run(address.tenant, replace_pack, address.key, last, data, made, store.origin):
                return False
    return True


def _packs(after: int, events: list[Frozen]) -> Iterator[tuple[int, int, bytes]]:
    encoder, taken = EventEncoder(after, after, []), 0
    while taken < len(events):
        count, raw_bytes, _ = encoder.push(events, taken)
        taken += count
        yield after + taken, raw_bytes, encoder.pack()
        encoder.restart()
