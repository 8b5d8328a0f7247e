"""Text from users' files: reading it, and showing it."""

import os
import unicodedata
from pathlib import Path

from zoo.errors import Error

_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with these


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """A UTF-8 file's lines, stripped of white space, without the blank ones at its end."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"Cannot read {os.fspath(path)!r}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 without a byte order mark decodes, with a zero after each letter
        raise Error(f"{os.fspath(path)!r} is not UTF-8 text. Save it as UTF-8.")
    return [line.strip() for line in text.rstrip().split("\n")] if text.strip() else []


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that a name from a file cannot drive the terminal."""
    return "".join(letter if _is_harmless(letter) else repr(letter)[1:-1] for letter in text)


def shortened(text: str, length: int) -> str:
    """Without its middle if it is too long, since names differ at their start or their end."""
    end = (length - 3) // 2
    return text if len(text) <= length else f"{text[: length - 3 - end]}...{text[-end:]}"


def _is_harmless(letter: str) -> bool:
    return letter.isprintable() or letter in _JOINERS or unicodedata.category(letter) == "Zs"
