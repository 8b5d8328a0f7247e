"""One `.npy` file, read without unpickling anything."""

import io
import math
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from zoo.errors import Error
from zoo.graph import Shape
from zoo.host.files import new_sha256, reading
from zoo.host.pinning import PinnedFile
from zoo.weights.stored import Stored

_HEADER_READERS = {(1, 0): npy_format.read_array_header_1_0, (2, 0): npy_format.read_array_header_2_0}
_HEADER_BYTES = 2**14  # NumPy refuses longer ones


class _Layout(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: np.dtype
    offset: int

    def values(self, contents: np.ndarray) -> np.ndarray:
        return contents[self.offset :].view(self.dtype).reshape(self.shape, order="F" if self.fortran_order else "C")


def open_npy(path: Path) -> Stored:
    """For an input. Only the header is read now, so that the caller can refuse a huge file quickly."""
    label = repr(path.name)
    try:
        with path.open("rb") as file:
            layout = _layout(file.read(_HEADER_BYTES), size := path.stat().st_size, label)
    except FileNotFoundError:
        raise Error(f"{label} is missing") from None
    except OSError as error:
        raise Error(f"{label} cannot be read ({error.strerror})") from None

    @reading()
    def read() -> np.ndarray:
        contents = np.fromfile(path, np.uint8, size)
        if len(contents) < size:
            raise Error(f"{str(path)!r} was truncated while in use. Try again.")
        return layout.values(contents)

    return Stored(layout.shape, layout.dtype, read, label)


def read_pinned_npy(file: PinnedFile, sha256: str | None, remedy: str) -> Stored:
    """For a weight. The values are read later, and the same bytes are then checked against `sha256`."""
    label = repr(file.path.name)
    layout = _layout(file.read(0, min(file.size, _HEADER_BYTES)), file.size, label)

    def read() -> np.ndarray:
        contents = file.array(0, np.uint8, [file.size])
        if sha256 and (found := new_sha256(contents.data).hexdigest()) != sha256:
            fault = f"its SHA-256 is {found}, where the manifest has {sha256}"
            raise Error(f"{str(file.path)!r} is damaged: {fault}. {remedy}")
        return layout.values(contents)

    return Stored(layout.shape, layout.dtype, read, label, file.digest, sha256)


def is_web_page(start: bytes) -> bool:
    """What a failed download often leaves."""
    return start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def _layout(start: bytes, size: int, label: str) -> _Layout:
    """From the first bytes of a file of that size."""
    header = io.BytesIO(start)
    try:
        layout = _read_header(header)
    except Error as error:
        raise Error(f"{label} {error}") from None
    if size != (expected := layout.offset + math.prod(layout.shape) * layout.dtype.itemsize):
        fault = "truncated" if size < expected else "too long"
        raise Error(f"{label} is {fault}: it has {size:,} bytes, where its header gives {expected:,}")
    return layout


def _read_header(file: BinaryIO) -> _Layout:
    start = file.read(64)
    if is_web_page(start):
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
    return _Layout(shape, fortran_order, dtype, file.tell())
