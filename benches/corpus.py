"""Conversations to measure on: Python's own documentation and source, or chats that the user names."""

import gzip
import itertools
import json
import random
import sysconfig
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages

Corpus = list[dict[str, Any]]


@cache
def built_in() -> Corpus:
    """A coding session's rhythm: a question, then tool calls that read source files, then an answer."""
    chance = random.Random(0)
    prose = " ".join(" ".join(topics.values()).split())
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(path.read_text(encoding="utf-8", errors="replace") for path in files)
    positions = {id(prose): 0, id(code): 0}

    def take(text: str, mean: int) -> str:
        start = positions[id(text)] % len(text)
        positions[id(text)] = start + 1 + int(chance.expovariate(1 / mean))
        return text[start : positions[id(text)]]

    corpus: Corpus = []
    while len(corpus) < 4000:
        corpus.append({"role": "user", "content": take(prose, 150)})
        for _ in range(3):
            arguments = json.dumps({"path": chance.choice(files).name})
            call = {"id": f"call_{chance.getrandbits(96):x}", "type": "function"}
            call["function"] = {"name": "read", "arguments": arguments}
            corpus.append({"role": "assistant", "content": take(prose, 120), "tool_calls": [call]})
            corpus.append({"role": "tool", "content": take(code, 1800), "tool_call_id": call["id"]})
        corpus.append({"role": "assistant", "content": take(prose, 500)})
    return corpus


def read(path: Path) -> Corpus:
    """JSON Lines, gzipped or not, of `{"messages": [...]}` in OpenAI's chat format."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        chats = [json.loads(line)["messages"] for line in lines if line.strip()]
    return [message for chat in chats for message in chat if message["role"] != "system"]


def replay(corpus: Corpus, start: int = 0) -> Iterator[BaseMessage]:
    """New objects without end, none equal to another, with the ids and usage that a provider adds."""
    for n in itertools.count(start):
        (message,) = convert_to_messages([json.loads(json.dumps(corpus[n % len(corpus)]))])
        message.id = str(uuid.uuid4())
        if n >= len(corpus) and isinstance(message.content, str):
            message.content += f" [{n}]"
        if isinstance(message, AIMessage):
            message.response_metadata = {"model_name": "scripted", "finish_reason": "stop", "id": uuid.uuid4().hex}
            message.usage_metadata = {"input_tokens": 90 * n, "output_tokens": 60, "total_tokens": 90 * n + 60}
        yield message
