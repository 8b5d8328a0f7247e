"""Boxes and their captions on a photo."""

import colorsys
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from zoo.errors import Error
from zoo.host.text import shortened

FontFile = str | os.PathLike[str] | None
Rectangle = tuple[float, float, float, float]

_GOLDEN_RATIO = 0.618034  # steps of this around the colour wheel keep neighbouring classes far apart
_LONGEST_CAPTION = 60
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")  # Pillow's own has only ASCII


def draw_boxes(
    image: Image.Image, boxes: np.ndarray, ids: np.ndarray, captions: Sequence[str], font_file: FontFile
) -> None:
    """Draws in place, at a size that suits the photo. Where captions must overlap, the earlier is on top."""
    text_size = max(12, round(sum(image.size) / 80))
    line, padding = max(2, text_size // 6), text_size // 4
    font = _font(font_file, text_size, captions)
    pen = ImageDraw.Draw(image)
    colours = [_colour(id) for id in ids.tolist()]
    captions = [shortened(caption, _LONGEST_CAPTION) for caption in captions]
    plates: list[Rectangle] = []
    for box, colour, caption in zip(boxes.tolist(), colours, captions, strict=True):
        pen.rectangle(box, outline=colour, width=line)
        size = font.getlength(caption) + 2 * padding, text_size + 2 * padding
        plates.append(_free_place(box, size, image.size, plates))
    for plate, colour, caption in reversed(list(zip(plates, colours, captions, strict=True))):
        pen.rectangle(plate, fill=colour)
        pen.text((plate[0] + padding, (plate[1] + plate[3]) / 2), caption, fill="black", font=font, anchor="lm")


def _font(file: FontFile, size: int, captions: Sequence[str]) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    if file is None:
        for name in () if all(map(str.isascii, captions)) else _SYSTEM_FONTS:
            with suppress(OSError):
                return ImageFont.truetype(name, size)
        return ImageFont.load_default(size)
    try:
        return ImageFont.truetype(file, size)
    except OSError as error:
        raise Error(f"Cannot load the font {os.fspath(file)!r}: {error}. Name a .ttf or .otf file.") from None


def _colour(id: int) -> tuple[int, ...]:
    """Light enough for black text."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(id * _GOLDEN_RATIO % 1, 0.55, 1))


def _free_place(box: Rectangle, size: tuple[float, float], photo: tuple[int, int], taken: list[Rectangle]) -> Rectangle:
    """Above the box, or else inside its top, below it or inside its bottom: the first place that covers no caption."""
    width, height = size
    left = max(0, min(box[0], photo[0] - width))
    tops = (max(0, min(top, photo[1] - height)) for top in (box[1] - height, box[1], box[3], box[3] - height))
    places = [(left, top, left + width, top + height) for top in tops]
    return next((place for place in places if not any(_intersect(place, other) for other in taken)), places[0])


def _intersect(first: Rectangle, second: Rectangle) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]
