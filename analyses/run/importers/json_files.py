"""JSON files that may be far larger than what is wanted of them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from interp.behaviors.files import MEGABYTE
from interp.errors import ForelensError

MAX_ITEM_MEGABYTES = 256
_CHUNK = 4 * MEGABYTE
_SPACE = re.compile(r"\s*")


class JsonStream:
    """Walks a file's outer objects and lists, holding one of their values at a time.

    Streaming parsers refuse NaN, which Python and Inspect both write, so `json` decodes each value.
    """

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0

    def peek(self) -> str:
        """The next character that is not white space; empty at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._at)
            except json.JSONDecodeError:
                if self._read_more():
                    continue
                raise
            except ValueError:
                raise json.JSONDecodeError("A number is too long", "", 0) from None
            # A number that stands last in what has been read may go on.
            whole = self._text[end : end + 1] not in ("", ".", "e", "E")
            length = end - self._at
            if whole or not self._read_more():
                self._at += length
                return value

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self._members("[", "]"))

    def keys(self) -> Iterator[str]:
        """After each key of an object, its value must be taken."""
        for _ in self._members("{", "}"):
            key = self.value()
            self._take(":")
            yield key

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._take(",")
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise json.JSONDecodeError(f"Expecting {mark!r}", self._text, self._at)
        self._at += 1

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        if (room := MAX_ITEM_MEGABYTES * MEGABYTE - len(rest)) <= 0:
            limit = f"An item is damaged, or over the limit of {MAX_ITEM_MEGABYTES} MB"
            raise json.JSONDecodeError(limit, "", 0)
        more = self._file.read(min(room, max(_CHUNK, len(rest))))
        self._text, self._at = rest + more, 0
        return bool(more)


@contextmanager
def streamed(path: Path) -> Iterator[JsonStream]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield (stream := JsonStream(file))
            if stream.peek():
                raise json.JSONDecodeError("More follows its end", "", 0)
    except UnicodeDecodeError:
        raise ForelensError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ForelensError(f"{path} is not valid JSON. {error.msg}.") from None
    except RecursionError:
        raise ForelensError(f"{path} is nested too deeply.") from None
    except OSError as error:
        raise ForelensError(f"Cannot read {path}: {error.strerror}.") from None
