"""Event streams as agent frameworks write them.

`SHAPES[name](text, seed)` yields the bytes of each event; equal arguments give equal bytes.
"""

from __future__ import annotations

import base64
import json
import random
import string
import uuid
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from pydoc_data.topics import topics
from typing import Any

Json = dict[str, Any]
BASE32 = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
START_MS = 1_790_000_000_000


class Source:
    """Seeded ids, clock readings and delta boundaries."""

    def __init__(self, seed: int) -> None:
        self.random, self.now = random.Random(seed), START_MS

    def below(self, bound: int) -> int:
        return self.random.randrange(bound)

    def token(self, length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(alphabet[self.below(len(alphabet))] for _ in range(length))

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.below(1 << 128), version=4))

    def tick(self) -> str:
        self.now += 1 + self.below(32)
        return f"{datetime.fromtimestamp(self.now // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{self.now % 1000:03}Z"

    def deltas(self, text: str, longest: int = 6) -> Iterator[tuple[str, str]]:
        """Cut `text` into pieces of 1 to `longest` characters; yield each with the text so far."""
        end = 0
        while end < len(text):
            start, end = end, end + 1 + self.below(longest)
            yield text[start:end], text[:end]


def reply_text(size: int) -> str:
    """`size` characters of prose, from the manual that comes with Python, with no paragraph twice."""
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return "\n\n".join(text for text in dict.fromkeys(paragraphs) if len(text) > 100)[:size]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def eve_line(kind: str, data: Json, meta: Json) -> bytes:
    return compact({"data": data | {"sequence": 0, "stepIndex": 0, "turnId": "turn_0"}, "type": kind, "meta": meta})


def eve(text: str, src: Source, *, snapshots: bool) -> Iterator[bytes]:
    """Stored chunks: a big-endian length, `devl`, and a devalue array holding one JSON line in base64."""

    def frame(kind: str, data: Json) -> bytes:
        at = src.tick()
        ulid = "".join(BASE32[src.now >> shift & 31] for shift in range(45, -1, -5)) + src.token(16, BASE32)
        line = eve_line(kind, data, {"at": at, "id": f"evt_{ulid}"}) + b"\n"
        body = b'devl[["Uint8Array",1],"' + base64.b64encode(line) + b'"]'
        return len(body).to_bytes(4, "big") + body

    for delta, so_far in src.deltas(text):
        yield frame("message.appended", {"messageDelta": delta} | ({"messageSoFar": so_far} if snapshots else {}))
    yield frame("message.completed", {"finishReason": "stop", "message": text})


def reasoning_and_text(text: str, src: Source) -> Iterator[bytes]:
    """eve's unframed JSON lines, with two snapshots growing in alternating bursts."""
    half = len(text) // 2
    live = {"reasoning": src.deltas(text[:half]), "message": src.deltas(text[half:])}
    while live:
        for kind in list(live):
            for _ in range(1 + src.below(64)):
                if (step := next(live[kind], None)) is None:
                    del live[kind]
                    break
                data = {f"{kind}Delta": step[0], f"{kind}SoFar": step[1]}
                yield eve_line(f"{kind}.appended", data, {"at": src.tick()}) + b"\n"


def message(content: str, ident: str, kind: str = "ai") -> Json:
    """A LangChain message as `model_dump` lays it out."""
    extra: Json = {"tool_calls": [], "invalid_tool_calls": [], "usage_metadata": None} if kind == "ai" else {}
    head = {"content": content, "additional_kwargs": {}, "response_metadata": {}}
    return head | {"type": kind, "name": None, "id": ident} | extra


def partial_part(content: str, ident: str) -> bytes:
    return compact({"type": "messages/partial", "ns": [], "data": [message(content, f"lc_run--{ident}")]})


def langgraph_partial(text: str, src: Source, *, writers: int = 1) -> Iterator[bytes]:
    """The message so far and no delta; several writers interleave at random."""
    cuts = [len(text) * n // writers for n in range(writers + 1)]
    live = [(src.uuid(), src.deltas(text[start:end])) for start, end in pairwise(cuts)]
    while live:
        ident, steps = live[turn := src.below(len(live))]
        if step := next(steps, None):
            yield partial_part(step[1], ident)
        else:
            del live[turn]


def langgraph_values(text: str, src: Source) -> Iterator[bytes]:
    """The whole state after every step, one message longer each time."""
    messages: list[Json] = []
    for content, _ in src.deltas(text, longest=256):
        messages.append(message(content, src.uuid(), "ai" if len(messages) % 2 else "human"))
        yield compact({"type": "values", "ns": [], "data": {"messages": messages}, "interrupts": []})


def revised(text: str, src: Source) -> Iterator[bytes]:
    """A snapshot that about every 50th event takes back its last few characters or masks an earlier span."""
    ident, shown, due = src.uuid(), "", src.below(100)
    for delta, _ in src.deltas(text):
        shown, due = shown + delta, due - 1
        if due < 0:
            due, span = src.below(100), 1 + src.below(16)
            at = src.below(len(shown)) if src.below(2) else None
            shown = shown[:-span] if at is None else shown[:at] + "[redacted]" + shown[at + span :]
        yield partial_part(shown, ident)


def anthropic_sdk(text: str, src: Source, *, dump: Callable[[Json], bytes] = compact) -> Iterator[bytes]:
    """One text block of `messages.stream()`: each raw delta is followed by a `text` event with a snapshot."""
    block = {"citations": None, "text": "", "type": "text"}
    yield dump({"content_block": block, "index": 0, "type": "content_block_start"})
    for delta, so_far in src.deltas(text):
        yield dump({"delta": {"text": delta, "type": "text_delta"}, "index": 0, "type": "content_block_delta"})
        yield dump({"type": "text", "text": delta, "snapshot": so_far})
    yield dump({"index": 0, "type": "content_block_stop", "content_block": block | {"text": text}})


def ascii_escaped(text: str, src: Source) -> Iterator[bytes]:
    """Each word becomes an ideograph or an emoji, written with `json.dumps` defaults (escapes, surrogate pairs)."""
    codes = [zlib.crc32(word.encode()) for word in text.split()]
    wide = "".join(chr(0x4E00 + code % 3001 if code % 20 else 0x1F600 + code % 79) for code in codes)
    return anthropic_sdk(wide, src, dump=lambda event: json.dumps(event).encode())


def openai_chat(text: str, src: Source, *, sdk: bool) -> Iterator[bytes]:
    """Chat completion chunks with their random padding, bare or as `chat.completions.stream()` reports them."""
    head = {"id": f"chatcmpl-{src.token(29)}"}
    model = {"created": START_MS // 1000, "model": "gpt-5"}
    tier = {"service_tier": "default", "system_fingerprint": f"fp_{src.token(10, '0123456789abcdef')}"}
    for delta, so_far in src.deltas(text):
        padding = {"obfuscation": src.token(-len(delta) % 16)}
        if not sdk:
            choice = {"index": 0, "delta": {"content": delta}, "logprobs": None, "finish_reason": None}
            wire = head | {"object": "chat.completion.chunk"} | model | tier
            yield compact(wire | {"choices": [choice], "usage": None} | padding)
            continue
        change = dict.fromkeys(["audio", "content", "function_call", "refusal", "role", "tool_calls"])
        choice = {"delta": change | {"content": delta}, "index": 0, "finish_reason": None, "logprobs": None}
        chunk = head | {"choices": [choice]} | model | {"object": "chat.completion.chunk", "moderation": None}
        said: Json = {"content": so_far, "refusal": None, "role": "assistant"}
        said |= dict.fromkeys(["annotations", "audio", "function_call", "tool_calls", "parsed"])
        whole = head | {"choices": [{"finish_reason": None, "index": 0, "logprobs": None, "message": said}]} | model
        whole |= {"object": "chat.completion", "metadata": None, "moderation": None}
        tail = tier | {"usage": None}
        yield compact({"type": "chunk", "chunk": chunk | padding | tail, "snapshot": whole | tail})
        yield compact({"type": "content.delta", "delta": delta, "snapshot": so_far, "parsed": None})


def tool_arguments(text: str, src: Source) -> Iterator[bytes]:
    """OpenAI SDK argument snapshots: JSON inside a JSON string, with the delta after the snapshot."""
    head = {"type": "tool_calls.function.arguments.delta", "name": "write_file", "index": 0}
    for delta, so_far in src.deltas(compact({"path": "NOTES.md", "content": text}).decode()):
        yield compact(head | {"arguments": so_far, "parsed_arguments": None, "arguments_delta": delta})


def binary(text: str, src: Source) -> Iterator[bytes]:
    """Incompressible frames, such as encoded audio or ciphertext; only the length of `text` matters."""
    for _ in range(1 + len(text) // 20):
        size = 64 + src.below(512)
        yield src.below(1 << 8 * size).to_bytes(size, "big")


_WRITERS: dict[str, Callable[[str, Source], Iterator[bytes]]] = {
    "eve_snapshots": partial(eve, snapshots=True),
    "eve_deltas": partial(eve, snapshots=False),
    "langgraph_partial": langgraph_partial,
    "langgraph_values": langgraph_values,
    "anthropic_sdk": anthropic_sdk,
    "openai_sdk": partial(openai_chat, sdk=True),
    "openai_chunks": partial(openai_chat, sdk=False),
    "tool_arguments": tool_arguments,
    "reasoning_and_text": reasoning_and_text,
    "parallel_messages": partial(langgraph_partial, writers=2),
    "ascii_escaped": ascii_escaped,
    "revised": revised,
    "binary": binary,
}


def _events(name: str, text: str, seed: int) -> Iterator[bytes]:
    return _WRITERS[name](text, Source(seed))


SHAPES: dict[str, Callable[[str, int], Iterator[bytes]]] = {name: partial(_events, name) for name in _WRITERS}
