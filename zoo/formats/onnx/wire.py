"""Reads protobuf's wire format, and leaves long fields in the file.

The protobuf library would copy every weight into memory, and the onnx package takes longer to import than a small
model takes to load.
"""

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from zoo import limits

LONGEST_HELD = 2**14  # bytes of a field; a longer one becomes a `Span`

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5  # wire types
_FIXED_BYTES = {_FIXED_64: 8, _FIXED_32: 4}
_LONGEST_HEADER = 20  # a key and a length, each a varint
_WINDOW_BYTES = 4 * LONGEST_HELD
_MOST_FIELDS = 16 * limits.NODES  # of one message

Read = Callable[[int, int], bytes]  # from an offset and a size


class Span(NamedTuple):
    """Bytes that are still in the file."""

    read: Read
    offset: int
    size: int


Field = bytes | Span


def contents(field: Field) -> bytes:
    return field.read(field.offset, field.size) if isinstance(field, Span) else field


def length(field: Field) -> int:
    return field.size if isinstance(field, Span) else len(field)


class Message:
    """A message's fields, by number. Damage raises one of the built-in errors, such as IndexError."""

    def __init__(self, encoded: Field) -> None:
        self.encoded = encoded
        self._fields: dict[int, list] = {}
        size = length(encoded)
        window = b"" if isinstance(encoded, Span) else encoded
        start = at = count = 0  # the window's place in the message, and ours in the window
        while start + at < size:
            runs_low = start + len(window) < size and len(window) - at < _LONGEST_HEADER + LONGEST_HELD
            if runs_low and isinstance(encoded, Span):
                start, at = start + at, 0
                window = encoded.read(encoded.offset + start, min(_WINDOW_BYTES, size - start))
            key, at = _varint(window, at)
            number, wire_type = key >> 3, key & 7
            value: int | Field
            if wire_type == _VARINT:
                value, at = _varint(window, at)
            else:
                count_bytes, at = _varint(window, at) if wire_type == _DELIMITED else (_FIXED_BYTES[wire_type], at)
                if count_bytes < 0 or start + at + count_bytes > size:
                    raise ValueError("a field runs past the end of its message")
                if isinstance(encoded, Span) and count_bytes > LONGEST_HELD:
                    value = Span(encoded.read, encoded.offset + start + at, count_bytes)
                else:
                    value = window[at : at + count_bytes]
                at += count_bytes
            count += 1
            if not number or count > _MOST_FIELDS:
                raise ValueError("the fields are not those of a model")
            self._fields.setdefault(number, []).append(value)

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def all(self, number: int) -> list[Field]:
        return self._fields.get(number, [])

    def integer(self, number: int) -> int:
        return operator.index(self._fields[number][-1]) if number in self._fields else 0

    def integers(self, number: int) -> list[int]:
        """A repeated field, packed or not."""
        found = []
        for field in self._fields.get(number, ()):
            if isinstance(field, int):
                found.append(field)
                continue
            packed, at = contents(field), 0
            while at < len(packed):
                value, at = _varint(packed, at)
                found.append(value)
        return found

    def floats(self, number: int) -> list[float]:
        """A repeated field, packed or not."""
        return np.frombuffer(b"".join(map(contents, self.all(number))), "<f4").tolist()

    def texts(self, number: int) -> list[str]:
        return [contents(field).decode(errors="replace") for field in self.all(number)]

    def text(self, number: int) -> str:
        return self.texts(number)[-1] if number in self._fields else ""

    def messages(self, number: int) -> Iterator["Message"]:
        return map(Message, self.all(number))

    def entries(self, number: int) -> dict[str, str]:
        """A repeated field of messages that hold a key and a value."""
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}

    def message(self, number: int) -> "Message":
        """An empty one, if the field is absent."""
        return Message(self._fields[number][-1] if number in self._fields else b"")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The signed 64-bit number that starts at `at`, and where it ends."""
    if data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for shift in range(0, 64, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value - 2**64 if value >= 2**63 else value, at
    raise ValueError("a number is too long")
