"""A job's output file, which is also its only record of what is done.

Each line is {"job": ..., "photo": ..., "result": ...}, with "error" in place of "result" for a photo that failed.
"job" is the version of this format, and a digest of all that decides the rows.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from zoo.errors import Error

FORMAT = 1
_KEY_BYTES = 16
_LONGEST_ROW = 2**30


class Journal:
    def __init__(self, path: Path, file: BinaryIO, job: str) -> None:
        self.path = path
        self.job = f"{FORMAT}-{job}"
        self.rows = self.errors = 0
        self._file = file
        self._earlier = self._read_earlier_rows()

    def __contains__(self, photo: str) -> bool:
        """Whether an earlier run wrote this photo's row."""
        key = _key(photo)
        position = int(self._earlier.searchsorted(np.void(key)))
        return self._earlier[position : position + 1].tobytes() == key

    def append(self, photo: str, outcome: dict[str, Any]) -> None:
        with _reporting_failure(self.path):
            self._file.write(json.dumps({"job": self.job, "photo": photo} | outcome).encode() + b"\n")
            self._file.flush()
        self._count(outcome)

    def _count(self, row: dict[str, Any]) -> None:
        self.rows += 1
        self.errors += "error" in row

    def _read_earlier_rows(self) -> np.ndarray:
        """Sorted digests of the photos' names, a tenth of the size of a set of the names."""
        keys = bytearray()
        self._file.seek(0)
        for number, line in enumerate(iter(partial(self._file.readline, _LONGEST_ROW), b""), 1):
            if not line.endswith(b"\n"):
                self._drop_torn_row(line, number)
                break
            if line.strip():
                row = self._parse(line, number)
                keys += _key(row["photo"])
                self._count(row)
        earlier = np.frombuffer(keys, f"V{_KEY_BYTES}")
        earlier.sort()
        return earlier

    def _parse(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not (isinstance(row, dict) and "job" in row and isinstance(row.get("photo"), str)):
            raise self._not_a_row(number)
        if row["job"] != self.job:
            other = "another model, folder or set of options"
            raise Error(f"{str(self.path)!r} holds the results of {other}. Use the same again, or another output file.")
        return row

    def _drop_torn_row(self, line: bytes, number: int) -> None:
        """A kill can leave the start of a row, and a power cut can leave zeros. Anything else is someone's data."""
        opening = json.dumps({"job": self.job}).encode()[:-1]
        written = line.rstrip(b"\0") if self.rows else line
        if not opening.startswith(written[: len(opening)]):
            raise self._not_a_row(number)
        self._file.truncate(self._file.tell() - len(line))

    def _not_a_row(self, number: int) -> Error:
        where = f"Line {number} of {str(self.path)!r}"
        return Error(f"{where} is not a row of this job, so the file is left alone. Use another, or delete that line.")


@contextmanager
def open_journal(path: Path, job: str) -> Iterator[Journal]:
    """Holds the file against other jobs. The system drops the lock if the process is killed."""
    with ExitStack() as stack:
        with _reporting_failure(path):
            if path.exists() and not path.is_file():
                raise Error(f"{str(path)!r} is no regular file, so a job cannot resume from it. Name a .jsonl file.")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), timeout=0))
            except Timeout:
                raise Error(f"Another job is writing {str(path)!r}. Wait for it, or use another output file.") from None
            file = path.open("a+b")
            stack.callback(_close, path, file)
            journal = Journal(path, file, job)
        yield journal


def _close(path: Path, file: BinaryIO) -> None:
    with _reporting_failure(path), file:
        os.fsync(file.fileno())


@contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {str(path)!r}: {error.strerror}. Put that right, and the job carries on.") from None


def _key(photo: str) -> bytes:
    return hashlib.blake2b(photo.encode(errors="surrogatepass"), digest_size=_KEY_BYTES).digest()
