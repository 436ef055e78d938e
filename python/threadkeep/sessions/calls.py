"""Whether a conversation without a graph stands between a tool call and its result."""

from typing import Any

from threadkeep._core import Numbers
from threadkeep.history import Thread
from threadkeep.history.codec import INERT
from threadkeep.history.readable import Load, read_message
from threadkeep.history.transcript import head_lists, read_cards


def open_calls(thread: Thread, load: Load | None) -> set[str]:
    """The ids of the last reply's calls that have no result. It reads back no further than that reply."""
    context = thread.numbers(head_lists(thread).context)
    asked: set[str] = set()
    answered: set[str] = set()
    for position in reversed(range(len(context))):
        (card,) = read_cards(thread, context.part(position, position + 1))
        read = read_message(thread.decode_items(Numbers([card.message])).rebuild(INERT)[0], load)
        call, answer = sdk_ids(read.fields)
        calls, answers = {*call, *(one.id for one in read.calls)}, {*answer, *read.answers}
        if not calls and (asked or not answers):
            break
        asked |= calls
        answered |= answers
    return asked - answered


def sdk_ids(item: dict[str, Any]) -> tuple[list[str], list[str]]:
    """What an item of the Responses API asks for, and what it answers."""
    kind = str(item.get("type"))
    if kind == "mcp_approval_request":
        return [str(item.get("id"))], []
    if kind == "mcp_approval_response":
        return [], [str(item.get("approval_request_id"))]
    ids = [str(item["call_id"])] if item.get("call_id") else []
    return (ids, []) if kind.endswith("_call") else ([], ids)
