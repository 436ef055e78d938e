"""Inputs that nothing was tuned to. Each gives messages, other state, and the serializer to store them with."""

import base64
import pickle
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from benches.stream_shapes import reply_text

PROSE = reply_text(1 << 20)
IDEOGRAPHS = "".join(chr(0x4E00 + hash_ % 3000) for hash_ in random.Random(0).choices(range(1 << 20), k=50_000))
IMAGE_BYTES = 100_000
MESSAGES_PER_IMAGE = 50


class Cited(AIMessage):
    sources: list[str] = []  # noqa: RUF012 - pydantic copies it


class Task(BaseModel):
    name: str
    is_done: bool
    notes: list[str]


class Plan(BaseModel):
    tasks: list[Task]


class Pickling:
    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        return "pickled", pickle.dumps(value)

    def loads_typed(self, typed: tuple[str, bytes]) -> Any:
        return pickle.loads(typed[1])


def cut(text: str, number: int, length: int) -> str:
    start = number * length % (len(text) - length)
    return f"{number} {text[start : start + length]}"


def said(number: int, content: Any) -> BaseMessage:
    return (AIMessage if number % 2 else HumanMessage)(content, id=f"m{number}")


def prose(number: int) -> BaseMessage:
    return said(number, cut(PROSE, number, 500))


def image(number: int) -> BaseMessage:
    if number % MESSAGES_PER_IMAGE:
        return prose(number)
    url = "data:image/png;base64," + base64.b64encode(random.Random(number).randbytes(IMAGE_BYTES)).decode()
    return said(number, [{"type": "image_url", "image_url": {"url": url}}])


def cited(number: int) -> BaseMessage:
    return Cited(cut(PROSE, number, 500), id=f"m{number}", sources=["manual"]) if number % 2 else prose(number)


def plan(size: int) -> Plan:
    return Plan(tasks=[Task(name=f"task {n}", is_done=n % 2, notes=[cut(PROSE, n, 100)]) for n in range(size)])


def embeddings(size: int) -> list[list[float]]:
    chance = random.Random(0)
    return [[chance.random() for _ in range(768)] for _ in range(1 + size // 10)]


def table(size: int) -> dict[str, Any]:
    return {f"key {n}": {"count": n, "tags": ["a", "b"], "text": cut(PROSE, n, 40)} for n in range(10 * size)}


def allowing() -> JsonPlusSerializer:
    return JsonPlusSerializer(allowed_msgpack_modules=[Cited, Task, Plan])


class Input(NamedTuple):
    message: Callable[[int], BaseMessage] = prose
    state: Callable[[int], Any] | None = None
    serde: Callable[[], Any] = lambda: None


INPUTS = {
    "prose": Input(),
    "cjk": Input(lambda number: said(number, cut(IDEOGRAPHS, number, 200))),
    "images": Input(image),
    "tiny": Input(lambda number: said(number, "ok")),
    "subclass": Input(cited, serde=allowing),
    "pydantic": Input(state=plan, serde=allowing),
    "embeddings": Input(state=embeddings),
    "dict": Input(state=table),
    "encrypted": Input(serde=lambda: EncryptedSerializer.from_pycryptodome_aes(key=bytes(32))),
    "custom": Input(serde=Pickling),
}
