"""A job's output file, which is also its only record of what is done.

Each line is {"job": ..., "photo": ..., "stamp": ..., "result": ...}, with "error" in place of "result" for a photo that
failed. "job" is the version of this format, and a digest of all that decides the rows. Format 1 had no "stamp".
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from zoo.errors import Error
from zoo.host.files import write_whole
from zoo.jobs.outcomes import Outcome
from zoo.jobs.stamps import STAMP_BYTES

FORMAT = 2
_KEY_BYTES = 16
_LONGEST_ROW = 2**30
_STAMP = re.compile(f"[0-9a-f]{{{2 * STAMP_BYTES}}}")

Row = dict[str, Any]


class Journal:
    def __init__(self, path: Path, digest: str) -> None:
        self.path = path
        self.job = f"{FORMAT}-{digest}"
        self._file = path.open("a+b")
        self.rows = self.errors = 0
        self._whole_bytes = 0  # where the last whole row ends
        self._earlier = np.empty(0, f"V{_KEY_BYTES + STAMP_BYTES}")

    def format_1_job(self) -> str | None:
        """The "job" of a file that the first release wrote."""
        self._file.seek(0)
        first = next(filter(bytes.strip, self._lines()), b"")
        job = (_parsed(first) or {}).get("job", "")
        return job if first.endswith(b"\n") and job.startswith("1-") else None

    def read(self, job: str) -> Iterator[Row]:
        """Each whole row, which must be of that job. The file is not changed."""
        self._file.seek(0)
        self._whole_bytes, any_rows = 0, False
        for number, line in enumerate(self._lines(), 1):
            if not line.endswith(b"\n"):
                # A kill can leave the start of a row, and a power cut can leave zeros. Anything else is someone's data.
                opening = json.dumps({"job": job}).encode()[:-1]
                written = line.rstrip(b"\0") if any_rows else line
                if len(line) == _LONGEST_ROW or not opening.startswith(written[: len(opening)]):
                    raise self._not_a_row(number)
                return
            self._whole_bytes += len(line)
            if line.strip():
                any_rows = True
                yield self._checked(_parsed(line), job, number)

    def resume(self) -> None:
        """Counts the rows, and keeps the sorted digests of their photos' names: far smaller than a set of the names."""
        self.rows = self.errors = 0
        entries = bytearray()
        for row in self.read(self.job):
            entries += _key(row["photo"]) + bytes.fromhex(row["stamp"])
            self._count(row)
        self._earlier = np.frombuffer(entries, self._earlier.dtype)
        self._earlier.sort()
        if self._file.tell() > self._whole_bytes:
            with _reporting_failure(self.path):
                self._file.truncate(self._whole_bytes)

    def earlier_stamp(self, photo: str) -> bytes | None:
        """That of the photo's row, if an earlier run wrote one."""
        key = _key(photo)
        position = int(self._earlier.searchsorted(np.void(key + bytes(STAMP_BYTES))))
        entry = self._earlier[position : position + 1].tobytes()
        return entry[_KEY_BYTES:] if entry.startswith(key) else None

    def append(self, photo: str, stamp: bytes, outcome: Outcome) -> None:
        with _reporting_failure(self.path):
            self._file.write(_line(self.row(photo, stamp, outcome)))
            self._file.flush()
        self._count(outcome)

    def row(self, photo: str, stamp: bytes, outcome: Outcome) -> Row:
        return {"job": self.job, "photo": photo, "stamp": stamp.hex()} | outcome

    def replace_rows(self, rows: Iterable[Row]) -> None:
        """In one step, so that a kill or a full disk loses none. Call `resume` afterwards."""
        with write_whole(self.path, "Put that right, and the job carries on.") as staged:
            with staged.open("wb") as file:
                file.writelines(map(_line, rows))
            self._file.close()  # Windows replaces no open file
        with _reporting_failure(self.path):
            self._file = self.path.open("a+b")

    def close(self) -> None:
        if not self._file.closed:
            with _reporting_failure(self.path), self._file:
                os.fsync(self._file.fileno())

    def _lines(self) -> Iterator[bytes]:
        return iter(partial(self._file.readline, _LONGEST_ROW), b"")

    def _count(self, row: Row) -> None:
        self.rows += 1
        self.errors += "error" in row

    def _checked(self, row: Row | None, job: str, number: int) -> Row:
        if row is None:
            raise self._not_a_row(number)
        version = re.match(r"(\d{1,9})-", row["job"])
        if version and int(version[1]) > FORMAT:
            raise Error(f"{str(self.path)!r} has format {version[1]}, and this zoo reads up to {FORMAT}. Upgrade zoo.")
        if row["job"] != job:
            other = "another model, folder or set of options"
            raise Error(f"{str(self.path)!r} holds the results of {other}. Use the same again, or another output file.")
        if job == self.job and not (isinstance(row.get("stamp"), str) and _STAMP.fullmatch(row["stamp"])):
            raise self._not_a_row(number)
        return row

    def _not_a_row(self, number: int) -> Error:
        where = f"Line {number} of {str(self.path)!r}"
        return Error(f"{where} is not a row of this job, so the file is left alone. Use another, or delete that line.")


@contextmanager
def open_journal(path: Path, digest: str) -> Iterator[Journal]:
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
            journal = Journal(path, digest)
            stack.callback(journal.close)
        yield journal


@contextmanager
def _reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {str(path)!r}: {error.strerror}. Put that right, and the job carries on.") from None


def _parsed(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    is_row = isinstance(row, dict) and isinstance(row.get("job"), str) and isinstance(row.get("photo"), str)
    return row if is_row else None


def _line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _key(photo: str) -> bytes:
    return hashlib.blake2b(photo.encode(errors="surrogatepass"), digest_size=_KEY_BYTES).digest()
