"""Streams the objects of a JSON file, so that memory holds one at a time.

The standard library parses each value, and this module only finds where the next one starts. A streaming parser such as
ijson would not do. It gives no line number, either for a value or for an error, and it has no limit on a value's size.
It refuses the ``NaN`` that Python writes for a missing value, and a raw tab or line break inside a string. It also
respells numbers, so that the label ``1e3`` would become ``1E+3``.
"""

from __future__ import annotations

import json
import re
from itertools import chain
from typing import Any

from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.nesting import Record
from nbmlm_fairseq.corpus.formats.records import Records
from nbmlm_fairseq.corpus.limits import MOST_CHARACTERS, MOST_NESTING, too_long
from nbmlm_fairseq.errors import NbmlmError

# Numbers stay strings, so that the label 1.0 keeps its spelling. NaN and Infinity are missing values.
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"\S")
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be a word or an escape that is cut in two


def stream_objects(file: TextFile) -> Records:
    """Yield objects that follow each other, or the elements of one array, wherever the line breaks fall."""
    scanner = _Scanner(file)
    in_array = scanner.skip("[")
    ends = ("", "]") if in_array else ("",)
    while scanner.peek() not in ends:
        place = scanner.place
        value = scanner.read_value()
        if in_array and isinstance(value, str):
            value = {"text": value}
        if not isinstance(value, dict):
            raise _not_an_object(place)
        yield place, value
        scanner.skip(",")

    if in_array:
        is_closed = scanner.skip("]")
        if not is_closed or scanner.peek():
            raise NbmlmError(f"{scanner.place}: the file does not end with its array. Check that it is whole.")


def object_on_line(line: str, place: str) -> Record:
    """Parse one line of JSON Lines, just as it would be read from a file."""
    try:
        value = _DECODER.decode(line)
    except RecursionError:
        raise _too_deep(place) from None
    except json.JSONDecodeError:
        raise _not_an_object(place) from None
    if not isinstance(value, dict):
        raise _not_an_object(place)
    if _is_too_deep(value):
        raise _too_deep(place)
    return value


class _Scanner:
    """A position in a file, with a buffer of the text from there on."""

    def __init__(self, file: TextFile) -> None:
        self._name = file.name
        self._chunks = file.chunks()
        self._buffer = ""
        self._position = 0  # in the buffer
        self._line = 1

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def peek(self) -> str:
        """Move past any white space, and return the next character. At the end of the file, return ""."""
        while True:
            found = _NOT_SPACE.search(self._buffer, self._position)
            if found:
                self._move_to(found.start())
                return found.group()
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""

    def skip(self, character: str) -> bool:
        """Move past the character if it comes next, and tell whether it did."""
        if self.peek() != character:
            return False
        self._position += 1
        return True

    def read_value(self) -> Any:
        """Parse the value that starts here, and move past it."""
        value, end = self._parse()
        brackets = self._buffer.count("[", self._position, end) + self._buffer.count("{", self._position, end)
        if brackets > MOST_NESTING and _is_too_deep(value):  # counting is cheap, and rules out most values
            raise _too_deep(self.place)
        self._move_to(end)
        return value

    def _parse(self) -> tuple[Any, int]:
        """Return the value that starts here and the position of its end, reading on until the buffer holds it."""
        while True:
            try:
                return _DECODER.raw_decode(self._buffer, self._position)
            except RecursionError:
                raise _too_deep(self.place) from None
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - _LONGEST_TOKEN
            if not may_go_on:
                raise _not_an_object(self.place)
            if len(self._buffer) - self._position > MOST_CHARACTERS:
                advice = 'For a whole table in one object, write an array, as to_json(orient="records") does.'
                raise NbmlmError(f"{too_long(self.place)} {advice}")
            if not self._read_more():
                raise _not_an_object(self.place)

    def _move_to(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Drop what has been passed, and add the file's next chunk. Tell whether there was one."""
        chunk = next(self._chunks, "")
        if not chunk:
            return False
        self._buffer = self._buffer[self._position :] + chunk
        self._position = 0
        return True


def _is_too_deep(value: Any) -> bool:
    """Tell whether lists and objects lie inside each other more than ``MOST_NESTING`` deep."""
    level = [value]
    for _ in range(MOST_NESTING):
        children = chain.from_iterable(parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for child in children if isinstance(child, list | dict)]
    return bool(level)


def _too_deep(place: str) -> NbmlmError:
    return NbmlmError(f"{place}: nested more than {MOST_NESTING} deep. Flatten the record.")


def _not_an_object(place: str) -> NbmlmError:
    example = '{"text": "...", "label": "..."}'
    return NbmlmError(
        f"{place}: not a JSON object. Write an array of objects, or one on each line: {example}. If the lines are "
        "plain texts, give them as a file named NAME.texts."
    )
