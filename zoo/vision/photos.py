"""Files, Pillow images and arrays as upright RGB pixels."""

import io
import os
import threading
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from zoo import limits
from zoo.errors import Error

Contents = bytes | bytearray | memoryview
Photo = str | os.PathLike[str] | Contents | BinaryIO | Image.Image | np.ndarray

_PILLOWS_LIMIT = threading.Lock()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_photo(photo: Photo, *, bgr: bool = False) -> Image.Image:
    """An RGB image, turned as its EXIF data says, with any alpha dropped. `bgr` describes an array's channels."""
    if isinstance(photo, np.ndarray):
        return _from_array(photo, bgr)
    path = os.fspath(photo) if isinstance(photo, str | os.PathLike) else None
    name = "the photo" if path is None else repr(path)
    try:
        if isinstance(photo, Image.Image):
            return _decode(photo, name)
        with io.BytesIO(_contents(photo)) if path is None else Path(path).open("rb") as file:
            return _decode(_open(file, name), name)
    except Error:
        raise
    except Exception as error:  # on damaged data, Pillow's decoders raise errors of almost any type
        raise Error(f"Cannot read {name}: {_diagnosis(error)}") from None


def is_one_photo(value: object) -> bool:
    """As opposed to a collection of them, such as a 4-dimensional array or an array of paths."""
    if isinstance(value, np.ndarray):
        return value.ndim != 4 and not (value.ndim == 1 and value.dtype.kind in "OU")
    return isinstance(value, str | Contents) or hasattr(value, "read") or not hasattr(value, "__iter__")


def snapshot(photo: Photo, *, bgr: bool = False) -> Photo:
    """The photo in a form that stays the same when its source moves on, as a camera that reuses its buffer does."""
    if isinstance(photo, np.ndarray | Image.Image):
        image = read_photo(photo, bgr=bgr)
        return image.copy() if image is photo else image
    return photo if isinstance(photo, str | os.PathLike) else _contents(photo)


def _contents(photo: object) -> bytes:
    try:
        if isinstance(photo, io.IOBase) and photo.seekable():
            photo.seek(0)  # as Pillow does, for a file that was just written or read
        contents = photo.read() if hasattr(photo, "read") else photo
    except (OSError, ValueError) as error:
        raise Error(f"Cannot read the photo's file ({error}). Give one that is open in binary mode.") from None
    if isinstance(contents, Contents):
        return bytes(contents)
    kinds = "a path, a file's bytes, a file opened in binary mode, a Pillow image or a uint8 array"
    raise Error(f"A photo is {kinds}, not {type(photo).__name__}.")


def _diagnosis(error: Exception) -> str:
    match error:
        case OSError(filename=str(path)) if Path(path).is_dir():  # which on Windows is a PermissionError
            return "it is a folder. List its photos with zoo.vision.find_photos."
        case UnidentifiedImageError():
            return "it is in no image format that Pillow knows. Save it as JPEG or PNG."
        case Image.DecompressionBombError():
            return f"{error} Use a smaller one."
        case MemoryError():
            return "there is not enough memory. Use a smaller one, or fewer threads."
        case OSError(strerror=str(cause)):
            return f"{cause}. Check the path."
    return f"it is damaged or cut short ({error}). Replace it with a good copy."


def _open(file: BinaryIO, name: str) -> Image.Image:
    """Decodes the header alone."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    if not (start := file.read(3)):
        raise Error(f"Cannot read {name}: it is empty. Replace it with a good copy.")
    file.seek(0)
    if start == b"\xff\xd8\xff":
        return _open_jpeg(file)
    image = Image.open(file)
    if image.format == "EPS":  # to decode it, Pillow would run it as a program
        raise UnidentifiedImageError
    return image


def _open_jpeg(file: BinaryIO) -> Image.Image:
    """A 200-megapixel phone's photo is past Pillow's limit, which is then set to ours while its header is read."""
    try:
        return JpegImagePlugin.JpegImageFile(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        file.seek(0)
    with _PILLOWS_LIMIT:
        own, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS
        try:
            return JpegImagePlugin.JpegImageFile(file)
        finally:
            Image.MAX_IMAGE_PIXELS = own


def _decode(image: Image.Image, name: str) -> Image.Image:
    _check_size(image.size, name)
    image.load()
    turn = _UPRIGHT.get(_orientation(image))
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image, name)
    elif image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, Pillow warns if the palette has transparency
    image = image if image.mode == "RGB" else image.convert("RGB")
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or reading the result would turn it again
    return image


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # viewers show a photo whose metadata is damaged as it is stored
        return 1


def _to_8_bits(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips 16-bit values at 255."""
    if not (image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")):  # which is 16-bit PGM
        raise Error(f"Cannot tell black from white in {name}, which has signed or 32-bit pixels. Save it with 8 bits.")
    return Image.fromarray(((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8))


def _from_array(array: np.ndarray, bgr: bool) -> Image.Image:
    if array.dtype != np.uint8:
        raise Error(f"A photo's array must be uint8, not {array.dtype}. Give one that is preprocessed to model(x).")
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channels not in (1, 3, 4):
        raise Error(f"A photo's array must be (height, width) or (height, width, 1, 3 or 4), not {array.shape}.")
    size = array.shape[1], array.shape[0]
    _check_size(size, "the array")
    pixels = np.ascontiguousarray(array).data
    if channels == 1:
        return Image.frombytes("L", size, pixels).convert("RGB")
    return Image.frombytes("RGB", size, pixels, "raw", ("BGRX" if bgr else "RGBX")[:channels])


def _check_size(size: tuple[int, int], name: str) -> None:
    what = f"At {size[0]}x{size[1]}, {name}"
    if not min(size):
        raise Error(f"{what} has no pixels. Check the code that made it.")
    limits.enforce(what, size[0] * size[1], limits.IMAGE_PIXELS, "pixels")
    limits.enforce(what, max(size), limits.IMAGE_SIDE, "pixels on one side")
