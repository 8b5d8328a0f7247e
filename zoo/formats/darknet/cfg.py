"""The syntax of a Darknet cfg: `key=value` lines under `[section]` headings."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from zoo import limits
from zoo.errors import Error
from zoo.host.text import read_lines

T = TypeVar("T")
_LARGEST = 2**31 - 1  # Darknet's own


class CfgError(Error):
    """An error that already names its line."""


def _error(path: Path, line: int, problem: str) -> CfgError:
    return CfgError(f"Line {line} of {str(path)!r}: {problem}")


@dataclass
class Section:
    """Remembers which keys were asked for, so that no other is dropped in silence."""

    path: Path
    line: int
    kind: str
    entries: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # each line that sets a key, and its value
    asked: set[str] = field(default_factory=set)

    def error(self, problem: str, key: str | None = None) -> CfgError:
        return _error(self.path, self.entries[key][0][0] if key in self.entries else self.line, problem)

    def text(self, key: str, default: str | None = None) -> str:
        self.asked.add(key)
        if key not in self.entries:
            if default is None:
                raise self.error(f"[{self.kind}] needs {key}=. Add it.")
            return default
        (line, value), *repeats = self.entries[key]
        for other_line, other in repeats:
            if other != value:
                raise _error(self.path, other_line, f"{key} has another value on line {line}. Delete one.")
        return value

    def integers(self, key: str, default: str | None = None) -> list[int]:
        return self._list(key, default, int, "whole numbers")

    def numbers(self, key: str, default: str | None = None) -> list[float]:
        return self._list(key, default, float, "numbers")

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        value, *others = self.integers(key, None if default is None else str(default))
        if others or value < least:
            raise self.error(f"{key} must be one whole number, of {least} or more.", key)
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value, *others = self.numbers(key, None if default is None else str(default))
        if others:
            raise self.error(f"{key} must be one number, with a point for its decimals.", key)
        return value

    def flag(self, key: str) -> bool:
        return bool(self.integer(key, 0, least=0))

    def unasked(self) -> Iterator[tuple[str, str]]:
        return ((key, self.entries[key][0][1]) for key in self.entries if key not in self.asked)

    def _list(self, key: str, default: str | None, convert: Callable[[str], T], what: str) -> list[T]:
        value = self.text(key, default)
        parts = value.removesuffix(",").split(",")
        try:
            if all(math.fabs(float(part)) <= _LARGEST for part in parts):
                return list(map(convert, parts))
        except ValueError:
            pass
        raise self.error(f"{key} takes {what} of at most {_LARGEST:,}, not {value!r}.", key)


def read_sections(path: Path) -> list[Section]:
    limits.enforce(repr(str(path)), path.stat().st_size, limits.CFG_BYTES, "bytes")
    sections: list[Section] = []
    for number, raw in enumerate(read_lines(path), 1):
        line = re.sub(r"[#;].*|\s+", "", raw)
        if not line:
            continue
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            sections.append(Section(path, number, heading[1]))
        elif sections and (entry := re.fullmatch(r"(\w+)=(.*)", line)):
            sections[-1].entries.setdefault(entry[1], []).append((number, entry[2]))
        else:
            raise _error(path, number, f"{raw[:60]!r} is neither a [section] nor a key=value under one.")
    return sections
