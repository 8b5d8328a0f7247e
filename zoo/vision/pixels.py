"""Pillow's pixels as NumPy's. `tobytes` would take longer than resizing them does."""

import ctypes
from contextlib import suppress

import numpy as np
from PIL import Image


class _ArrowArray(ctypes.Structure):
    """The start of the struct in Arrow's C data interface, through which Pillow shares an image's memory."""


_ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]
_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrowArray), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def padded_pixels(image: Image.Image) -> np.ndarray:
    """An RGB image as Pillow holds it: (height, width, 4) uint8, with a byte of padding after each pixel."""
    image.load()
    shape = image.height, image.width, 4
    if not image.readonly and Image.core.get_alignment() == 1:  # its memory is its own, with no gaps between rows
        with suppress(ValueError):  # a large image lies in several blocks
            return _shared(image).reshape(shape)
    pixels = np.empty(shape, np.uint8)
    image_over(pixels).im.paste(image.im, (0, 0, *image.size))  # `Image.paste` would copy the target first
    return pixels


def image_over(pixels: np.ndarray) -> Image.Image:
    """One that shares the memory of an array with four bytes for each pixel."""
    return Image.frombuffer("RGBX", (pixels.shape[1], pixels.shape[0]), pixels, "raw", "RGBX", 0, 1)


def _shared(image: Image.Image) -> np.ndarray:
    _, capsule = image.__arrow_c_array__()
    values = _open_capsule(capsule, b"arrow_array").contents.children[0].contents  # of a list of four for each pixel
    memory = (ctypes.c_uint8 * values.length).from_address(values.buffers[1] + values.offset)
    memory.owner = capsule  # the pixels live as long as it does
    return np.frombuffer(memory, np.uint8)
