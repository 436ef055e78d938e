"""The title that a conversation has until somebody chooses one."""

import re
from typing import Any

from threadkeep.history.readable import Load, read_message

TITLE_CHARACTERS = 80
_BLANK = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def automatic_title(stored: Any, load: Load | None = None) -> str:
    """The start of a message, on one line."""
    line = _BLANK.sub(" ", read_message(stored, load).text.lstrip()[: 10 * TITLE_CHARACTERS]).strip()
    if len(line) <= TITLE_CHARACTERS:
        return line
    words = line[:TITLE_CHARACTERS].rpartition(" ")[0]
    return (words if len(words) > TITLE_CHARACTERS // 2 else line[: TITLE_CHARACTERS - 1]) + "…"
