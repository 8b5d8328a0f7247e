"""One `.npy` file, read without unpickling anything."""

import hashlib
import math
import os
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from zoo.errors import Error
from zoo.graph import Shape
from zoo.weights.stored import Stored, read_span

_HEADER_READERS = {(1, 0): npy_format.read_array_header_1_0, (2, 0): npy_format.read_array_header_2_0}


def open_npy(path: Path, sha256: str | None = None, remedy: str = "") -> Stored:
    """Reads the header now. The values are read later, and the same bytes are then checked against `sha256`."""
    label = repr(path.name)
    try:
        with path.open("rb") as file:
            shape, fortran_order, dtype = _read_header(file)
            offset, size = file.tell(), os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        raise Error(f"{label} is missing") from None
    except OSError as error:
        raise Error(f"{label} cannot be read ({error.strerror})") from None
    except Error as error:
        raise Error(f"{label} {error}") from None
    if size != (expected := offset + math.prod(shape) * dtype.itemsize):
        fault = "truncated" if size < expected else "too long"
        raise Error(f"{label} is {fault}: it has {size:,} bytes, where its header gives {expected:,}")

    def read() -> np.ndarray:
        contents = read_span(path, 0, np.dtype(np.uint8), size)
        if sha256 and (found := hashlib.sha256(contents.data).hexdigest()) != sha256:
            raise Error(f"{str(path)!r} is damaged: its SHA-256 is {found}, where the manifest has {sha256}. {remedy}")
        return contents[offset:].view(dtype).reshape(shape, order="F" if fortran_order else "C")

    return Stored(shape, dtype, read, label)


def _read_header(file: BinaryIO) -> tuple[Shape, bool, np.dtype]:
    start = file.read(64)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise Error("is a web page, not an array")
    if not npy_format.MAGIC_PREFIX.startswith(start[: len(npy_format.MAGIC_PREFIX)]):
        raise Error("is not a .npy file")
    file.seek(0)
    try:
        shape, fortran_order, dtype = _HEADER_READERS[npy_format.read_magic(file)](file)
    except (ValueError, KeyError, TypeError, SyntaxError, TokenError):
        raise Error("is truncated, or its header is damaged") from None
    if dtype.hasobject:
        raise Error("holds pickled Python objects, which are never loaded: save each array in a file of its own")
    return shape, fortran_order, dtype
