"""The first write through a cipher or a custom serializer seals all that its thread has stored in the clear.

The blocks are rewritten first, and the rest in the commit that marks the thread as sealed. So the
mark means that nothing is left, and after a crash the next write begins again.
"""

from functools import cache, partial
from typing import Any

from threadkeep.history import Draft, History
from threadkeep.history.codec import Codec
from threadkeep.history.custom_codec import CustomCodec, is_parcel
from threadkeep.history.entries import ROOT, Record
from threadkeep.history.history import Detour
from threadkeep.history.serializers import wary
from threadkeep.sessions import annotations as message_meta
from threadkeep.sessions import details, inbox
from threadkeep.sessions.rewriting import SHAPED, lists_only, message_items, with_values
from threadkeep.store import Tenant, sealing, threads
from threadkeep.streams.chunks import Wrapper

REWRITTEN = "rewritten from"


def insist_on_seal(draft: Draft, history: History, codec: Codec) -> None:
    """For the start of a change under a codec that seals."""
    thread, draft.is_sealed = draft.thread, True
    if insist_on_seal not in thread.noted:
        if history.store.run(thread.tenant, sealing.is_clear, thread.name):
            raise Detour(partial(seal, history, thread.tenant, thread.name, codec))
        thread.noted.add(insist_on_seal)


def seal(history: History, tenant: Tenant, name: str, codec: Codec) -> None:
    codec = wary(codec)
    store, thread, rewritten = history.store, history.thread(name, codec.seal), 0
    while row := store.run(tenant, sealing.read_belongings, name):
        origin, clear = row[0], sealing.Belongings(*row[1:])
        if clear.version != rewritten:
            draft, found = history.write(tenant, thread, partial(_rewrite, codec=codec))
            rewritten = draft.version or found
            continue
        sealed = _sealed(clear, codec, is_trusted=origin in ("", store.origin))
        if store.run(tenant, sealing.seal_thread, name, clear.details, sealed, store.origin):
            if any(clear):
                store.run(tenant, threads.erase_freed)
            return


def _sealed(clear: sealing.Belongings, codec: Codec, *, is_trusted: bool) -> sealing.Belongings:
    close = Wrapper(codec, "").ensure_closed
    return clear._replace(
        details=clear.details and details.pack(codec, details.unpack_warily(codec, clear.details, is_trusted)),
        mail=[(ticket, inbox.repacked(codec, data, is_trusted)) for ticket, data in clear.mail],
        packs=[(last, close(data)) for last, data in clear.packs],
        tail=[(last, close(data)) for last, data in clear.tail],
        newest=clear.newest and close(clear.newest),
    )


def _rewrite(draft: Draft, codec: Codec) -> tuple[Draft, int]:
    """Returns the version that it found too. Of writers that seal a thread together, only the first rewrites it."""
    thread, done = draft.thread, draft.thread.record(ROOT, REWRITTEN)
    is_done = done and [done.data] == thread.versions[-2:-1]
    if is_done or not (thread.version and thread.store.run(thread.tenant, sealing.is_clear, thread.name)):
        return draft, thread.version
    draft.add(Record(ROOT, REWRITTEN, (), thread.version))
    draft.is_sealed = False  # not yet
    if isinstance(codec, CustomCodec):
        _pass_through_serializer(draft, codec)
    draft.rewrite(thread.everything())
    draft.sweep()
    thread.altered.update(segment.key for segment in thread.manifest.segments)
    draft.note_removal(erases=True)
    return draft, thread.version


def _pass_through_serializer(draft: Draft, codec: CustomCodec) -> None:
    thread = draft.thread
    messages = message_items(thread)

    def parcelled(value: Any) -> bytes:
        return thread.mirror.capture(SHAPED, [codec.parcel(value, SHAPED)]).encode()[0]

    @cache
    def converted(value: bytes, is_input: bool) -> bytes:
        if lists_only(thread, value, messages):
            return value
        (stored,) = thread.decode([value]).rebuild(SHAPED)
        return value if is_parcel(stored) else parcelled(stored)

    draft.rewrite([with_values(entry, converted) for entry in thread.everything()])
    for item, message in zip(messages.tolist(), thread.decode_items(messages).rebuild(SHAPED), strict=True):
        if not is_parcel(message):
            draft.replace_item(item, parcelled(message))
    message_meta.repack(draft, codec)
