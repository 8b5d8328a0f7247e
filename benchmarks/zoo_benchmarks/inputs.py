"""What the contestants are fed. It is made without zoo, so that no peer's start pays for our imports."""

from collections.abc import Sequence
from itertools import product

import numpy as np

PAGE_SIDES = range(480, 1025, 32)
WORDS = "vision network photo label model weights kernel layer thread memory device result number batch".split()  # noqa: SIM905


def channels_first(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if x.ndim == 4 else x


def photo_to_input(
    photo: str, size: Sequence[int], crop: float | None, filter: str, mean: Sequence[float], std: Sequence[float]
) -> np.ndarray:
    """What a peer's user would write. `size` is (height, width), and without `crop` the photo is stretched."""
    from PIL import Image

    height, width = size
    resampling = Image.Resampling.BICUBIC if filter == "bicubic" else Image.Resampling.BILINEAR
    with Image.open(photo) as file:
        image = file if file.mode == "RGB" else file.convert("RGB")
        if crop:
            short = int(min(size) / crop)
            image = image.resize([int(short * side / min(image.size)) for side in image.size], resampling)
            left, top = round((image.width - width) / 2), round((image.height - height) / 2)
            image = image.crop((left, top, left + width, top + height))
        else:
            image = image.resize((width, height), resampling)
    # A row at a time, since NumPy is slow to broadcast over three channels.
    x = np.asarray(image, np.float32).reshape(height, -1)
    x -= np.tile(np.array(mean, np.float32) * 255, width)
    x *= np.tile(1 / (np.array(std, np.float32) * 255), width)
    return x.reshape(height, width, 3)


def new_sizes(count: int) -> list[tuple[int, int]]:
    """Different heights and widths, the same in every process. None is square, as the size for warming up is."""
    sizes = [(height, width) for height, width in product(PAGE_SIDES, repeat=2) if height != width]
    return [sizes[index] for index in np.random.default_rng(0).permutation(len(sizes))[:count]]


def text_page(size: Sequence[int]) -> np.ndarray:
    """RGB pixels of this height and width, with lines of different lengths."""
    from PIL import Image, ImageDraw, ImageFont

    height, width = size
    page, random = Image.new("RGB", (width, height), "white"), np.random.default_rng(size)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(24)
    for top in range(24, height - 48, 56):
        words = random.choice(WORDS, random.integers(1, max(width // 110, 1) + 1))
        draw.text((24, top), " ".join(words), "black", font)
    return np.asarray(page)
