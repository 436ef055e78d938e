"""The context as *units*, which are never cut: a message, or an assistant's with its reasoning and its results."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from threadkeep._core import estimate_tokens
from threadkeep.history.messages import Kind
from threadkeep.history.openai_style import for_model
from threadkeep.history.readable import Readable, text_of

INTERRUPTED = "The call was interrupted, and has no result."

Sent = dict[str, Any]
Counter = Callable[[Sent], int]


class Member(NamedTuple):
    card: int
    kind: int
    read: Readable
    is_signed: bool  # whether its signed reasoning may still be sent

    @property
    def is_reasoning(self) -> bool:
        return self.read.fields.get("type") == "reasoning"


class Unit(NamedTuple):
    members: list[Member]
    sent: list[Sent]  # shared with the cache, so never changed or handed out
    tokens: int

    @property
    def kind(self) -> int:
        return self.members[0].kind

    def counted(self, count: Counter) -> "Unit":
        return self._replace(tokens=sum(map(count, self.sent)))


def grouped(members: Iterable[Member]) -> list[Unit]:
    groups: list[list[Member]] = []
    for member in members:
        if groups and _continues(groups[-1], member):
            groups[-1].append(member)
        else:
            groups.append([member])
    return [Unit(group, sent := _sent(group), sum(map(estimate_tokens, sent))) for group in groups]


def _continues(group: list[Member], member: Member) -> bool:
    if group[0].kind != Kind.ASSISTANT:
        return False
    if member.kind == Kind.ASSISTANT:  # the Responses API gives one reply as several items
        last = group[-1]
        return last.is_reasoning or (last.kind == Kind.ASSISTANT and "call_id" in member.read.fields)
    return member.kind == Kind.TOOL


def _sent(group: list[Member]) -> list[Sent]:
    """Every call gets a result, and no result is without its call."""
    replies: list[Sent] = []
    results: list[Sent] = []
    unanswered = {call.id: None for member in group for call in member.read.calls}
    for member in group:
        sent, answers = for_model(member.read, signed=member.is_signed), member.read.answers
        if sent is None:
            continue
        if member.kind != Kind.TOOL:
            replies.append(sent)
        elif not answers:
            results += [sent] if sent["role"] == "function" else []
        elif wanted := [id for id in answers if id in unanswered]:
            results.append(sent if wanted == answers else _only_results(sent, wanted))
            for id in wanted:
                unanswered.pop(id, None)
    if not replies:
        return []
    reply = replies[0] if len(replies) == 1 else _joined(replies)
    if unanswered and "tool_calls" not in reply:
        return [reply, _interrupted_blocks(unanswered, results)]
    return [reply, *results, *({"role": "tool", "tool_call_id": id, "content": INTERRUPTED} for id in unanswered)]


def _only_results(sent: Sent, wanted: list[str]) -> Sent:
    blocks = [b for b in sent["content"] if not isinstance(b, dict) or b.get("tool_use_id", wanted[0]) in wanted]
    return sent | {"content": blocks}


def _interrupted_blocks(unanswered: Iterable[str], results: list[Sent]) -> Sent:
    """For calls in Anthropic's form, whose results all come in one message."""
    missing = [{"type": "tool_result", "tool_use_id": id, "content": INTERRUPTED} for id in unanswered]
    return {"role": "user", "content": missing + [block for sent in results for block in _blocks(sent)]}


def _joined(replies: list[Sent]) -> Sent:
    joined: Sent = {"role": "assistant", "content": [block for sent in replies for block in _blocks(sent)] or None}
    if calls := [call for sent in replies for call in sent.get("tool_calls", ())]:
        joined["tool_calls"] = calls
    return joined


def _blocks(sent: Sent) -> list[Any]:
    content = sent.get("content")
    return content if isinstance(content, list) else [{"type": "text", "text": text_of(content)}] if content else []
