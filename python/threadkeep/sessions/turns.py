"""Turns: each starts at a user's message."""

from datetime import datetime
from typing import NamedTuple

from threadkeep._core import Numbers
from threadkeep.errors import InvalidInput, NotFound
from threadkeep.history import Thread
from threadkeep.history.messages import Kind, key_of_id
from threadkeep.history.transcript import head_lists, read_cards
from threadkeep.sessions.reading import Excerpt, Message, excerpt


class Turn(NamedTuple):
    """A user's message, and what followed it up to the next."""

    number: int  # from 1
    id: str  # the user's message's, and so are the rest
    text: str
    created_at: datetime
    position: int
    files: tuple[str, ...] = ()  # that it changed
    pruned: bool = False  # the graph's checkpoint from before it is gone, so its messages cannot be rewound
    expired: bool = False  # it is older than `keep_turns`, so its files cannot be


TurnLike = Turn | Message | int | str
"""A turn, its message, that message's id, or its number. Negative numbers count from the last."""


def starts(thread: Thread) -> dict[int, int]:
    """The key of each turn's message and its position in the transcript, in order."""
    cards = read_cards(thread, thread.numbers(head_lists(thread).transcript))
    return {card.key: position for position, card in enumerate(cards) if card.kind == Kind.USER}


def openings(thread: Thread) -> Excerpt:
    listed, positions = thread.numbers(head_lists(thread).transcript).tolist(), list(starts(thread).values())
    return excerpt(thread, Numbers([listed[position] for position in positions]), positions)


def as_turns(messages: list[Message]) -> list[Turn]:
    return [Turn(number, m.id, m.text, m.created_at, m.position) for number, m in enumerate(messages, 1)]


def position_of(thread: Thread, turn: TurnLike) -> int:
    """Where the turn starts in the transcript as it is now."""
    positions = starts(thread)
    if isinstance(turn, int):
        if not 0 < abs(turn) <= len(positions):
            raise NotFound(f"there is no turn {turn}: the session has {len(positions)}, numbered from 1")
        return list(positions.values())[turn - (turn > 0)]
    if not isinstance(turn, Turn | Message | str):
        raise InvalidInput(f"a turn is one of `turns()`, its number or its message's id, not a {type(turn).__name__}")
    id = turn if isinstance(turn, str) else turn.id
    if key_of_id(id) not in positions:
        raise NotFound(f"no turn of the session {thread.name!r} starts with the message {id!r}")
    return positions[key_of_id(id)]
