"""A graph that starts on a session without one goes on from its conversation.

The saver hands the context out as a checkpoint, the *seed*. Reading it stores nothing, so the session
stays plain until the seed's first child is stored. Its id says how long the transcript was.
"""

from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple

from threadkeep._core import Each, Numbers
from threadkeep.errors import InvalidInput, Sealed
from threadkeep.history import Draft, Thread
from threadkeep.history.codec import INERT
from threadkeep.history.entries import ROOT, Checkpoint
from threadkeep.history.messages import MESSAGES
from threadkeep.history.readable import opened, read_message
from threadkeep.history.transcript import Origin, Transcript, announce, message_id, read_cards
from threadkeep.langgraph import metadata as stored_metadata
from threadkeep.langgraph.appending import as_message
from threadkeep.langgraph.reading import config_of
from threadkeep.langgraph.trust import Codecs
from threadkeep.langgraph.versions import FIRST_VERSION
from threadkeep.sessions import head
from threadkeep.sessions.restarts import SEED_PREFIX
from threadkeep.sessions.rows import moment
from threadkeep.sessions.units import Member, Unit, grouped


def length_in(id: str | None) -> int | None:
    """The transcript's length at the seed with this id. `None` if it is no seed's."""
    digits = id.removeprefix(SEED_PREFIX) if id and id.startswith(SEED_PREFIX) else ""
    return int(digits) if digits.isdecimal() else None


def read(thread: Thread, id: str | None, codecs: Codecs) -> CheckpointTuple | None:
    """The seed with this id, or the present one. There is none without a context."""
    length = length_in(id) if id else len(thread.numbers(head.current(thread).lists.transcript))
    if not length or not (messages := _messages_at(thread, length, codecs)):
        return None
    id = f"{SEED_PREFIX}{length:012}"
    checkpoint: Any = _header(thread, id, length) | {"channel_values": {MESSAGES: messages}}
    return CheckpointTuple(config_of(thread.name, ROOT, id), checkpoint, _metadata(), None, [])


def store(draft: Draft, id: str, length: int, codecs: Codecs, time_ms: int) -> None:
    thread, codec = draft.thread, codecs.usual
    (value,) = codec.capture(thread, [Each(_messages_at(thread, length, codecs))]).encode()
    plain = head.current(thread).lists
    transcript = Transcript.at(thread, plain)
    transcript.show(thread.numbers(value), Origin(id, time_ms))
    lists, metadata = transcript.save(), stored_metadata.encode(_metadata())
    if not head.has_graph(thread):
        announce(draft, plain, lists)
    seed = Checkpoint(ROOT, id, None, codec.dumps(_header(thread, id, length)), metadata, {MESSAGES: value})
    draft.add(seed._replace(transcript=lists.transcript, context=lists.context))


def context_at(thread: Thread, length: int) -> Numbers:
    """The cards of the plain session's context, less those that came since."""
    transcript, context = map(thread.numbers, head.current(thread).lists)
    return context - transcript.part(length)


def plain_messages(thread: Thread, numbers: Numbers, codecs: Codecs) -> dict[str, dict[str, Any]]:
    """Those of these cards' messages that LangChain has a class for, by id."""
    cards, load = read_cards(thread, numbers), codecs.reading(thread.is_trusted).opener
    stored = thread.decode_items(Numbers([card.message for card in cards])).rebuild(INERT)
    if not all(opened(message, load) for message in stored):
        raise Sealed(f"the messages of the session {thread.name!r} need the serializer that wrote them")
    members = [Member(place, cards[place].kind, read_message(one, load), True) for place, one in enumerate(stored)]
    found = {}
    for unit in grouped(members):
        for member, fields in _in_chat_style(unit):
            id = message_id(cards[member.card].key, member.read.id)
            with suppress(InvalidInput):
                as_message(fields)
                found[id] = fields | {"id": id}
    return found


def _in_chat_style(unit: Unit) -> list[tuple[Member, dict[str, Any]]]:
    """The Responses API gives one reply as several items, which become one message."""
    members = unit.members
    if not any("type" in member.read.fields and "additional_kwargs" not in member.read.fields for member in members):
        return [(member, member.read.fields) for member in members]
    answering = {id: member for member in members for id in member.read.answers}
    results = [(answering[id], sent) for sent in unit.sent[1:] if (id := sent.get("tool_call_id")) in answering]
    speaker = next((member for member in members if not member.is_reasoning), None)
    return [(speaker, unit.sent[0]), *results] if speaker and unit.sent else []


def _messages_at(thread: Thread, length: int, codecs: Codecs) -> list[BaseMessage]:
    return [*map(as_message, plain_messages(thread, context_at(thread, length), codecs).values())]


def _header(thread: Thread, id: str, length: int) -> dict[str, Any]:
    last = read_cards(thread, thread.numbers(head.current(thread).lists.transcript).part(length - 1, length))
    time = moment(1000 * last[0].time_ms if last else 0).isoformat()
    versions = {"channel_versions": {MESSAGES: FIRST_VERSION}, "versions_seen": {}, "updated_channels": None}
    return {"v": 4, "id": id, "ts": time, "channel_values": {}, **versions}


def _metadata() -> Any:
    return {"source": "update", "step": -2, "parents": {}}
