"""Drawn results as files. They name zoo as their software, which tells them from a photo that cannot be made again."""

from pathlib import Path
from typing import Any

from zoo.errors import Error
from zoo.host.files import write_whole
from zoo.model import Model
from zoo.vision import SOFTWARE

_SOFTWARE_TAG = 305  # in EXIF and TIFF


def require_drawable(model: Model) -> None:
    if not (model.recipe and model.recipe.task in ("detect", "segment")):
        raise Error("This model finds no boxes or masks to draw. To keep its output, --save it as a .npy file.")


def picture_format(path: Path) -> str | None:
    """Pillow's name for the format, if it can write it."""
    from PIL import Image

    format = Image.registered_extensions().get(path.suffix.lower())
    return format if format in Image.SAVE else None


def check_picture(path: Path, overwrite: bool) -> None:
    if not picture_format(path):
        raise _wrong_suffix(path)
    if holds_data(path) and not overwrite and not _is_ours(path):
        raise not_ours(path)


def holds_data(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def not_ours(path: Path) -> Error:
    return Error(f"{str(path)!r} exists, and zoo cannot tell that it made it. Choose another name, or add --overwrite.")


def save_picture(result: Any, path: Path) -> None:
    from PIL import Image, PngImagePlugin

    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[_SOFTWARE_TAG] = SOFTWARE
    text.add_text("Software", SOFTWARE)
    picture = result.draw()
    picture.info = {}  # or the photo's own comments and colour profile, which may be for CMYK, would be written too
    with write_whole(path) as staged:
        try:
            picture.save(staged, picture_format(path), exif=exif, pnginfo=text, comment=SOFTWARE, **_quality(path))
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise _wrong_suffix(path) from None


def _quality(path: Path) -> dict[str, Any]:
    """JPEG's default smears thin coloured lines."""
    return {"quality": 90, "subsampling": 0} if picture_format(path) == "JPEG" else {}


def _wrong_suffix(path: Path) -> Error:
    return Error(f"Cannot save a picture as {path.name!r}. End the name in .png or .jpg.")


def _is_ours(path: Path) -> bool:
    from PIL import Image

    try:
        with Image.open(path) as image:
            marks = image.info.get("Software"), image.info.get("comment")  # PNG's field, and all that GIF has
            return SOFTWARE in marks or SOFTWARE.encode() in marks or image.getexif().get(_SOFTWARE_TAG) == SOFTWARE
    except Exception:  # on damaged data, Pillow raises errors of almost any type
        return False
