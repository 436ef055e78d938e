"""Messages' metadata: a list of patches in the thread's log, so that no writer has to read before it writes."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from threadkeep._core import Numbers
from threadkeep.errors import Sealed
from threadkeep.history import Draft, Thread
from threadkeep.history.codec import INERT, Codec
from threadkeep.history.entries import ROOT, Record
from threadkeep.history.packed import parsing
from threadkeep.history.thread import NO_NUMBERS
from threadkeep.sessions import details
from threadkeep.sessions.details import Meta

RECORD = "annotations"
PATCH_BYTES = 150


class Patches:
    """Each message's, still packed, by the key of its id."""

    def __init__(self) -> None:
        self.numbers = NO_NUMBERS
        self.by_key: defaultdict[int, list[str]] = defaultdict(list)

    @property
    def weight(self) -> int:
        return PATCH_BYTES * len(self.numbers)


def add(draft: Draft, key: int, packed: bytes) -> None:
    _save(draft, _numbers(draft.thread) + Numbers([_item(draft.thread, key, packed)]))


def repack(draft: Draft, codec: Codec) -> None:
    """Passes the patches that are in the clear through the codec."""
    thread, clear = draft.thread, Codec(None)
    numbers = _numbers(thread).tolist()
    for place, (key, patch) in enumerate(_read(thread, Numbers(numbers))):
        with suppress(Sealed), parsing("a message's metadata"):
            numbers[place] = _item(thread, key, details.pack(codec, details.unpack(clear, b64decode(patch))))
    if numbers:
        _save(draft, Numbers(numbers))


def keep(draft: Draft, is_kept: Callable[[int], bool]) -> None:
    """Removes the metadata of the messages whose keys fail the test."""
    numbers = _numbers(draft.thread)
    if numbers:
        patches = zip(numbers.tolist(), _read(draft.thread, numbers), strict=True)
        _save(draft, Numbers([number for number, (key, _) in patches if is_kept(key)]))


def patches_of(thread: Thread, keys: Iterable[int]) -> dict[int, list[str]]:
    numbers, known = _numbers(thread), thread.derived.get(Patches)
    if not numbers:
        return {}
    if not isinstance(known, Patches) or numbers.shared(known.numbers) < len(known.numbers):
        known = thread.derived[Patches] = Patches()
    for key, patch in _read(thread, numbers.part(len(known.numbers))):
        known.by_key[key].append(patch)
    known.numbers = numbers
    return {key: known.by_key[key][:] for key in keys if key in known.by_key}


def merged(codec: Codec, patches: Iterable[str]) -> Meta:
    meta: Meta = {}
    for patch in patches:
        with suppress(Sealed), parsing("a message's metadata"):
            meta = details.merged(meta, details.unpack(codec, b64decode(patch)))
    return meta


def _item(thread: Thread, key: int, packed: bytes) -> int:
    return thread.mirror.add_text(f"{key} {b64encode(packed).decode()}")


def _numbers(thread: Thread) -> Numbers:
    record = thread.record(ROOT, RECORD)
    return thread.numbers(record.encoded[0]) if record else NO_NUMBERS


def _save(draft: Draft, numbers: Numbers) -> None:
    draft.add(Record(ROOT, RECORD, [draft.thread.mirror.write_numbers(numbers)]))


def _read(thread: Thread, numbers: Numbers) -> list[tuple[int, str]]:
    parts = (text.partition(" ") for text in thread.decode_items(numbers).rebuild(INERT))
    return [(int(key), patch) for key, _, patch in parts]
