"""A checkpoint's metadata: what is stored of it, and how filters match it."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_checkpoint_metadata

from threadkeep.errors import InvalidInput, Unserializable

APPENDED = "threadkeep_appended"
"""Of a checkpoint that was made by an append: how many messages it added."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL = re.compile(
    r"""\b(pass(word|wd|phrase|code)s? | secrets? | credentials? | authorization | bearer | jwt | cookies?)\b
      | \b(api|access|auth|client|encryption|license|master|private|secret|service|signing|ssh|subscription|aes
          |openai|anthropic|role|account)[ ]?keys?\b
      | \b(api|access|auth|refresh|session|id|oauth)tokens?\b | \b(access|refresh|auth|api)[ ]tokens\b
      | (?<!max[ ])(?<!min[ ])(?<!per[ ])(?<!stop[ ])(?<!eos[ ])(?<!bos[ ])(?<!pad[ ])(?<!first[ ])\btoken$
      | \b(pwd|pass|auth|dsn|connection[ ]string|conn[ ]string|clientsecret)$""",
    re.VERBOSE,
)
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@lru_cache(maxsize=1024)
def is_credential(name: str) -> bool:
    return _CREDENTIAL.search(" ".join(_WORD.findall(name)).lower()) is not None


def with_config(config: RunnableConfig, metadata: CheckpointMetadata) -> dict[str, Any]:
    """What LangGraph would store, less the credentials and the mark of an append that it copies from the config."""
    merged = get_checkpoint_metadata(config, metadata).items()
    return {name: value for name, value in merged if name in metadata or not (name == APPENDED or is_credential(name))}


def encode(metadata: Mapping[str, Any]) -> bytes:
    try:
        return _encode(metadata).encode(errors="ignore")
    except (TypeError, ValueError, RecursionError) as error:
        raise Unserializable(f"a checkpoint's metadata must be JSON: {error}") from error


def matcher(filter: Mapping[str, Any] | None) -> Callable[[bytes], bool]:
    """Values must be equal as JSON. A missing key is `None`, and `a.b` may be a path."""
    if not filter:
        return lambda _: True
    try:
        wanted = json.loads(json.dumps(filter))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a filter must be JSON: {error}") from error

    def matches(encoded: bytes) -> bool:
        metadata = json.loads(encoded)
        return all(_look_up(metadata, key) == value for key, value in wanted.items())

    return matches


def _look_up(value: Any, key: str) -> Any:
    if key in value:
        return value[key]
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value
