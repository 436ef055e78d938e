"""JSON for clients in any language, whatever the stored values hold."""

import json
from typing import Any

from threadkeep.sessions.exchange.exporting import jsonable

PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
"""Headers for every answer that holds stored data."""

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=jsonable).encode


def as_json(value: Any) -> bytes:
    """On one line. A lone surrogate, which UTF-8 cannot hold, becomes its JSON escape."""
    try:
        text = _encode(value)
    except ValueError:  # NaN or infinity
        text = _encode(jsonable(value))
    return text.encode(errors="backslashreplace")
