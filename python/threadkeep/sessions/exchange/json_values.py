"""The JSON values in a file, one at a time, however they are laid out on lines."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple, cast

from threadkeep.errors import InvalidInput
from threadkeep.limits import MAX_IMPORT_CHARACTERS

Source = str | bytes | os.PathLike[str] | IO[Any]

CHUNK_BYTES = 1 << 16
_GZIP = b"\x1f\x8b"
_BLANK = re.compile("[ \t\r\n\ufeff]*")  # files that were joined have a byte order mark each
_DECODER = json.JSONDecoder(strict=False)


class Value(NamedTuple):
    value: Any
    line: int
    size: int  # in characters
    array: int  # which of the file's outermost arrays holds it, from 1; 0 if none does


def values_in(source: Source) -> Iterator[Value]:
    """An outermost array is given element by element, so that it need not fit in memory."""
    reader, arrays = _Reader(_text_of(source)), 0
    while first := reader.peek():
        if first != "[":
            yield reader.value(0)
            continue
        reader.take("[")
        arrays += 1
        while reader.peek() != "]":
            yield reader.value(arrays)
            if reader.peek() != "]":
                reader.take(",")
        reader.take("]")


class _Reader:
    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._text, self._at, self._line = chunks, "", 0, 1

    def peek(self) -> str:
        """The next character that is not blank; none at the end."""
        while True:
            self._advance(cast(re.Match[str], _BLANK.match(self._text, self._at)).end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def take(self, expected: str) -> None:
        if (found := self.peek()) != expected:
            raise InvalidInput(f"line {self._line}: expected ',' or ']' but found {found or 'the end of the file'!r}")
        self._at += 1

    def value(self, array: int) -> Value:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - len(r"\u0000\u0000")
                if not (may_go_on and self._read_more()):
                    line = self._line + self._text.count("\n", self._at, error.pos)
                    raise InvalidInput(f"line {line} is not valid JSON: {error.msg.removesuffix(' at')}") from None
            except (RecursionError, ValueError) as error:
                raise InvalidInput(f"line {self._line}: a value is too deep or too long to read") from error
            else:
                found = Value(value, self._line, end - self._at, array)
                self._advance(end)
                return found

    def _advance(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        """Doubles what is at hand, so that parsing a long value again and again stays linear."""
        held, parts, size = len(self._text) - self._at, [], 0
        if held > MAX_IMPORT_CHARACTERS:
            raise too_long(self._line)
        for chunk in self._chunks:
            parts.append(chunk)
            if (size := size + len(chunk)) > min(held, MAX_IMPORT_CHARACTERS - held):
                break
        if size:
            self._text, self._at = "".join([self._text[self._at :], *parts]), 0
        return bool(size)


def too_long(line: int) -> InvalidInput:
    return InvalidInput(f"line {line}: one chat may be {MAX_IMPORT_CHARACTERS:,} characters long, and this is longer")


def _text_of(source: Source) -> Iterator[str]:
    if isinstance(source, str) and _is_json(source):
        yield source
        return
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = stack.enter_context(open(source, "rb"))
        elif isinstance(source, bytes):
            source = io.BytesIO(source)
        try:
            if isinstance(source.read(0), str):
                yield from iter(lambda: str(source.read(CHUNK_BYTES)), "")
            else:
                yield from _decoded(io.BufferedReader(cast(io.RawIOBase, _Borrowed(source))))
        except UnicodeDecodeError as error:
            raise InvalidInput(f"the file is not valid {error.encoding} ({error.reason}): save it as UTF-8") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidInput(f"the gzip file is damaged: {error}") from None


def _is_json(text: str) -> bool:
    return re.match(r'[\s\ufeff]*(\{\s*["}]|\[\s*[\[{\]])', text) is not None


def _decoded(buffered: io.BufferedReader) -> Iterator[str]:
    file = gzip.GzipFile(fileobj=buffered) if buffered.peek(2).startswith(_GZIP) else buffered
    chunk = file.read(CHUNK_BYTES)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(chunk))()
    while chunk:
        yield decoder.decode(chunk)
        chunk = file.read(CHUNK_BYTES)
    yield decoder.decode(b"", final=True)


class _Borrowed(io.RawIOBase):
    """Any binary file as one that can be buffered, without being closed with the buffer."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
