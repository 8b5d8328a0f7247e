"""Boxes, masks and their captions on a photo."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from zoo.errors import Error
from zoo.host.text import shortened

FontFile = str | os.PathLike[str] | None
Rectangle = tuple[float, float, float, float]

# Each is as far as can be, in CIELAB, from all those before it. So any twenty classes in a row can be told apart.
_PALETTE = (
    *("#ff7766", "#2200ff", "#00ff00", "#00eeff", "#5555aa", "#446600", "#ffee00", "#ff00cc", "#eeeeaa", "#00ffaa"),
    *("#ffccff", "#991155", "#ff9900", "#ff0000", "#774422", "#007766", "#88cc33", "#aa55ff", "#33aaee", "#dd77dd"),
)
_TINT = 128  # a mask's opacity, out of 255
_MOST_AVOIDED = 100  # a caption keeps clear of so many of the best, or thousands of boxes would take quadratic time
_LONGEST_CAPTION = 60
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")  # Pillow's own has only ASCII


def draw_boxes(
    image: Image.Image, boxes: np.ndarray, ids: np.ndarray, captions: Sequence[str], font_file: FontFile
) -> None:
    """Draws in place, as do the functions below, at a size that suits the photo."""
    pen = ImageDraw.Draw(image)
    for box, id in zip(boxes.tolist(), ids.tolist(), strict=True):
        pen.rectangle(box, outline=colour(id), width=max(2, _text_size(image) // 6))
    _draw_captions(image, boxes.tolist(), ids.tolist(), captions, font_file)


def draw_regions(image: Image.Image, ids: np.ndarray, labels: Mapping[int, str], font_file: FontFile) -> None:
    """Tints the classes that `labels` names, and puts each one's label on a pixel near its middle."""
    points = []
    for id in labels:
        mask = ids == id
        tint(image, mask, (0, 0), id)
        y = _median_position(mask.sum(axis=1))
        x = _median_position(mask[y])
        points.append((x, y, x, y))
    _draw_captions(image, points, list(labels), list(labels.values()), font_file)


def tint(image: Image.Image, mask: np.ndarray, corner: tuple[int, int], id: int) -> None:
    image.paste(colour(id), corner, Image.fromarray(mask * np.uint8(_TINT)))


def colour(id: int) -> tuple[int, ...]:
    return ImageColor.getrgb(_PALETTE[id % len(_PALETTE)])


def _draw_captions(
    image: Image.Image, boxes: Sequence[Rectangle], ids: Sequence[int], captions: Sequence[str], font_file: FontFile
) -> None:
    """Where captions must overlap, the earlier is on top."""
    text_size = _text_size(image)
    font, pen, padding = _font(font_file, text_size, captions), ImageDraw.Draw(image), text_size // 4
    captions = [shortened(caption, _LONGEST_CAPTION) for caption in captions]
    plates: list[Rectangle] = []
    for box, caption in zip(boxes, captions, strict=True):
        size = font.getlength(caption) + 2 * padding, text_size + 2 * padding
        plates.append(_free_place(box, size, image.size, plates[:_MOST_AVOIDED]))
    for plate, id, caption in reversed(list(zip(plates, ids, captions, strict=True))):
        red, green, blue = background = colour(id)
        ink = "black" if 0.299 * red + 0.587 * green + 0.114 * blue > 128 else "white"
        pen.rectangle(plate, fill=background)
        pen.text((plate[0] + padding, (plate[1] + plate[3]) / 2), caption, fill=ink, font=font, anchor="lm")


def _text_size(image: Image.Image) -> int:
    return max(12, round(min(sum(image.size) / 80, min(image.size) / 12)))


def _median_position(counts: np.ndarray) -> int:
    totals = counts.cumsum()
    return int(totals.searchsorted(totals[-1] / 2))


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


def _free_place(box: Rectangle, size: tuple[float, float], photo: tuple[int, int], taken: list[Rectangle]) -> Rectangle:
    """Above the box, or else inside its top, below it or inside its bottom: the first place that covers no caption."""
    width, height = size
    left = max(0, min(box[0], photo[0] - width))
    tops = (max(0, min(top, photo[1] - height)) for top in (box[1] - height, box[1], box[3], box[3] - height))
    places = [(left, top, left + width, top + height) for top in tops]
    return next((place for place in places if not any(_intersect(place, other) for other in taken)), places[0])


def _intersect(first: Rectangle, second: Rectangle) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]
