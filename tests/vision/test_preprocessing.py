import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import zoo
from tests.tiny import RECIPE, pixels
from tests.vision import plain
from zoo.vision import find_photos, read_photo
from zoo.vision.pixels import padded_pixels
from zoo.vision.preprocessing import Preprocessor

sides = st.integers(1, 150)


def levels(photo, shape, **recipe):
    """The input, with a recipe that leaves pixels from 0 to 255."""
    recipe = replace(RECIPE, mean=(0, 0, 0), std=(1 / 255,) * 3, **recipe)
    return Preprocessor(recipe, shape)(read_photo(photo))


def resize_then_crop(image, size, crop):
    """The steps of timm's evaluation transform, on the whole photo."""
    short = math.floor(size / crop)
    long = int(short * max(image.size) / min(image.size))
    resized = image.resize((short, long) if image.width <= image.height else (long, short), Image.Resampling.BICUBIC)
    left, top = (round((side - size) / 2) for side in resized.size)
    return np.asarray(resized)[top : top + size, left : left + size]


@pytest.mark.parametrize("crop", [0.875, 0.95])
def test_real_photos_become_timms_input(data, crop):
    for path in list(find_photos(data / "imagenet"))[::10]:
        expected = resize_then_crop(Image.open(path).convert("RGB"), 224, crop)
        np.testing.assert_array_equal(levels(path, (224, 224, 3), crop=crop), expected)


@given(sides, sides, st.sampled_from([0.875, 0.95, 1]))
@example(1, 1, 0.875)
@example(60, 149, 0.875)
def test_any_shape_becomes_timms_input(width, height, crop):
    photo = pixels(0, width, height)
    expected = resize_then_crop(Image.fromarray(photo), 32, crop)
    is_sliver = max(width, height) > 12 * min(width, height)
    np.testing.assert_allclose(levels(photo, (32, 32, 3), crop=crop), expected, atol=2 if is_sliver else 0)


def plain_resampler(pixels, columns, rows, scale, shift, out):
    for starts, weights in columns, rows:  # each pass transposes
        taps = pixels[:, starts[:, None] + np.arange(weights.shape[1]), :3]
        pixels = np.clip((np.einsum("yxtc,xt->xyc", taps, weights) + 2**21) >> 22, 0, 255)
    out[:] = pixels.reshape(out.shape).astype(np.float32) * scale + shift


@settings(max_examples=150)
@given(
    st.integers(15, 180),
    st.integers(15, 180),
    st.builds(
        partial(replace, RECIPE),
        fit=st.sampled_from(["crop", "stretch", "letterbox", "border", "pad-centre"]),
        filter=st.sampled_from(["bicubic", "bilinear", "linear8"]),
        channels=st.sampled_from(["rgb", "bgr"]),
    ),
    st.integers(20, 23),
)
def test_a_resampler_gives_pillows_bits(width, height, recipe, side):
    image, shape = read_photo(pixels(0, width, height)), (side, side + 1, 3)
    np.testing.assert_array_equal(
        Preprocessor(recipe, shape, plain_resampler)(image), Preprocessor(recipe, shape)(image)
    )


@given(sides, sides, st.sampled_from(["bicubic", "bilinear", "lanczos", "hamming", "box", "nearest"]))
def test_a_stretch_is_pillows(width, height, filter):
    photo = pixels(0, width, height)
    expected = Image.fromarray(photo).resize((24, 40), Image.Resampling[filter.upper()])
    np.testing.assert_array_equal(levels(photo, (40, 24, 3), fit="stretch", filter=filter), expected)


@given(sides, sides)
def test_a_linear_stretch_is_opencvs(width, height):
    photo = pixels(0, width, height)
    expected = cv2.resize(photo.astype(np.float32), (24, 40))
    np.testing.assert_allclose(levels(photo, (40, 24, 3), fit="stretch", filter="linear"), expected, atol=0.01)


@given(sides, sides)
def test_opencvs_8_bit_resize(width, height):
    photo = pixels(0, width, height)
    expected = cv2.resize(photo, (24, 40))
    found = levels(photo, (40, 24, 3), fit="stretch", filter="opencv")
    np.testing.assert_allclose(found, expected, atol=1)
    edge = math.ceil(20 / height) if height < 40 else 0  # rows outside the source, where OpenCV splits one tap in two
    np.testing.assert_array_equal(found[edge : 40 - edge], expected[edge : 40 - edge])


@given(sides, sides, st.booleans())
def test_the_yolos_letterboxes(width, height, centred):
    photo = pixels(0, width, height)
    found = levels(photo, (64, 64, 3), fit="pad-centre" if centred else "pad-corner", filter="linear8")
    np.testing.assert_allclose(found, plain.letterbox(photo, 64, centred)[0], atol=1)


def test_timms_squash_and_border():
    image = Image.fromarray(pixels(0, 90, 50))
    squashed = np.asarray(image.resize((36, 36), Image.Resampling.BICUBIC))[2:34, 2:34]
    np.testing.assert_array_equal(levels(image, (32, 32, 3), fit="squash"), squashed)
    bordered = np.full((32, 32, 3), [124, 116, 104])
    bordered[6:26] = np.asarray(image.resize((36, 20), Image.Resampling.BICUBIC))[:, 2:34]
    found = Preprocessor(replace(RECIPE, fit="border"), (32, 32, 3))(image)
    np.testing.assert_allclose(found, (bordered / 255 - RECIPE.mean) / RECIPE.std, atol=1e-5)


@pytest.mark.parametrize("size", [(5, 3), (2100, 2100)], ids=["one block", "several"])
def test_pillows_pixels_outlive_their_image(size):
    photo = pixels(0, *size)
    found = padded_pixels(Image.fromarray(photo))
    Image.new("RGB", size, "red")
    assert np.array_equal(found[..., :3], photo)


def test_only_pillows_filters_antialias():
    row = np.array([[255, 0, 0, 0, 0, 0, 0, 0]], np.uint8)
    np.testing.assert_allclose(levels(row, (1, 2, 3), fit="stretch", filter="bilinear")[0, :, 0], [46, 0], atol=1)
    np.testing.assert_array_equal(levels(row, (1, 2, 3), fit="stretch", filter="linear")[0, :, 0], [0, 0])


@pytest.mark.parametrize("turn", [lambda x: x, lambda x: x.transpose(1, 0, 2)], ids=["wide", "tall"])
def test_a_letterbox_is_darknets(turn):
    ramp = np.zeros((50, 101, 3), np.uint8)
    ramp[..., 0], ramp[..., 1] = np.arange(101), np.arange(50)[:, None]
    expected = np.full((64, 64, 3), 127.5)
    expected[16:47] = np.dstack([*np.meshgrid(np.linspace(0, 100, 64), np.linspace(0, 49, 31)), np.zeros((31, 64))])
    found = levels(turn(ramp), (64, 64, 3), fit="letterbox", filter="linear")
    np.testing.assert_allclose(found, turn(expected), atol=1e-4)


@pytest.mark.parametrize("fit", ["crop", "stretch", "letterbox"])
@pytest.mark.parametrize("filter", ["bicubic", "linear"])
@pytest.mark.parametrize("shape", [(1, 50000), (50000, 1)])
def test_a_sliver_fits(fit, filter, shape):
    found = levels(np.full(shape, 77, np.uint8), (24, 32, 3), fit=fit, filter=filter)
    assert set(np.unique(found)) == ({77, 127.5} if fit == "letterbox" else {77})


def test_mean_and_std_follow_their_channels():
    photo = pixels(0, 8, 8)
    expected = (photo / 255 - RECIPE.mean) / RECIPE.std
    for channels, order in ("rgb", 1), ("bgr", -1):
        found = Preprocessor(replace(RECIPE, crop=1, channels=channels), (8, 8, 3))(read_photo(photo))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected[..., ::order], atol=1e-6)


def test_a_grey_network_gets_luma():
    photo = pixels(0, 8, 8)
    np.testing.assert_allclose(levels(photo, (8, 8, 1), crop=1)[..., 0], photo @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize(
    "change",
    [{"fit": "pad"}, {"std": (1, 0, 1)}, {"mean": 0.5}, {"mean": "abc"}, {"crop": 87.5}, {"labels": "names.txt"}],
    ids=str,
)
def test_a_bad_recipe_names_its_field(change):
    with pytest.raises(zoo.Error, match=f"recipe's {next(iter(change))} must be"):
        replace(RECIPE, **change)
