import io
import os
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import zoo
from tests.tiny import classifier, encoded, pixels
from zoo.vision import read_photo


def read(photo, **options):
    return np.asarray(read_photo(photo, **options))


def oriented(image, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, format, exif=exif)


def jpeg_claiming(width, height):
    data = encoded(Image.new("RGB", (8, 8)), "JPEG")
    size = data.index(b"\xff\xc0") + 5
    return data[:size] + struct.pack(">HH", height, width) + data[size + 4 :]


def test_every_form_of_one_picture_gives_one_input(tmp_path):
    model, rgb, path = classifier(), pixels(), tmp_path / "photo.png"
    Image.fromarray(rgb).save(path)
    rgba = np.dstack([rgb, rgb[..., 0]])
    with Image.open(path) as image, path.open("rb") as file:
        for photo in (
            path,
            str(path),
            path.read_bytes(),
            bytearray(path.read_bytes()),
            file,
            file,
            image,
            np.asfortranarray(rgb),
            rgba,
        ):
            np.testing.assert_array_equal(model.preprocess(photo), model.preprocess(rgb))
    for bgr in (rgb[..., ::-1], rgba[..., [2, 1, 0, 3]]):
        np.testing.assert_array_equal(model.preprocess(bgr, bgr=True), model.preprocess(rgb))


def test_a_file_that_was_just_written_is_read_from_its_start():
    Image.fromarray(pixels()).save(file := io.BytesIO(), "PNG")
    np.testing.assert_array_equal(read(file), pixels())


@pytest.mark.posix
def test_a_path_may_name_a_pipe():
    source, sink = os.pipe()
    os.write(sink, encoded(Image.fromarray(pixels()), "PNG"))
    os.close(sink)
    np.testing.assert_array_equal(read(f"/dev/fd/{source}"), pixels())
    os.close(source)


def test_a_lack_of_memory_is_not_called_damage(monkeypatch):
    photo = encoded(Image.fromarray(pixels()), "JPEG")
    monkeypatch.setattr(Image.core, "new", lambda *_: bytes(2**62))
    with pytest.raises(zoo.Error, match="not enough memory"):
        read_photo(photo)


def test_a_photo_taken_sideways_is_turned_upright():
    image = Image.new("RGB", (32, 16))
    image.paste("white", (0, 0, 16, 16))
    upright = read(oriented(image, 6))
    assert upright.shape == (32, 16, 3)
    assert upright[:16].min() > 250
    assert upright[16:].max() < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_once(format, orientation):
    data = oriented(Image.fromarray(pixels()), orientation, format)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    for photo in (data, Image.open(io.BytesIO(data)), read_photo(data), expected):
        np.testing.assert_array_equal(read(photo), expected)


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 0, 0, 255])
    return image


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("photo", "colour", "tolerance"),
    [
        (encoded(Image.new("L", (4, 4), 77), "PNG"), (77, 77, 77), 0),
        (np.full((4, 4), 77, np.uint8), (77, 77, 77), 0),
        (encoded(Image.new("1", (4, 4), 1), "PNG"), (255, 255, 255), 0),
        (encoded(Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "JPEG"), (255, 0, 0), 2),
        (encoded(Image.new("RGBA", (4, 4), (10, 20, 30, 0)), "PNG"), (10, 20, 30), 0),
        (encoded(palette_image(), "PNG"), (0, 0, 255), 0),
        (encoded(palette_image(), "PNG", transparency=b"\x40\x80"), (0, 0, 255), 0),
        (b"P6\n# a comment\n1 1\n255\n" + bytes([10, 32, 35]), (10, 32, 35), 0),
    ],
    ids=["grey", "grey array", "bilevel", "cmyk", "rgba", "palette", "transparent palette", "ppm"],
)
def test_colour_modes(photo, colour, tolerance):
    np.testing.assert_allclose(read(photo)[0, 0].astype(int), colour, atol=tolerance)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_scaled(format):
    image = Image.fromarray(np.array([[0, 32896, 65535]], np.uint16))
    assert read(encoded(image, format))[0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF"])
def test_a_file_cut_in_half_is_an_error(tmp_path, format):
    data = encoded(Image.fromarray(pixels(0, 100, 100)), format)
    (tmp_path / "half.img").write_bytes(data[: len(data) // 2])
    with pytest.raises(zoo.Error, match=r"half\.img.*cut short"):
        read_photo(tmp_path / "half.img")


@pytest.mark.parametrize("photo", [jpeg_claiming(60000, 60000), b"P6 60000 60000 255 ", b"P6 1000000 1 255 "], ids=len)
def test_a_huge_header_is_refused_before_allocating(photo, monkeypatch):
    monkeypatch.setattr(Image.core, "new", lambda *_: pytest.fail("allocated"))
    with pytest.raises(zoo.Error, match="limit"):
        read_photo(photo)


@pytest.mark.filterwarnings("error")
def test_a_phone_photo_past_pillows_own_limit_is_read(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read_photo(encoded(Image.fromarray(pixels()), "JPEG")).size == (40, 30)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        ("missing.jpg", r"'missing\.jpg': No such file"),
        (".", "is a folder"),
        (b"", "is empty"),
        (b"<html></html>", "no image format"),
        (encoded(Image.new("L", (4, 4)), "EPS"), "no image format"),
        (encoded(Image.new("F", (4, 4)), "TIFF"), "32-bit"),
        (Image.fromarray(np.full((4, 4), 255, np.int32)), "32-bit"),
        (pixels() / 255, r"uint8, not float64.*model\(x\)"),
        (pixels().transpose(2, 0, 1), r"not \(3, 30, 40\)"),
        (pixels()[:0], "no pixels"),
        (io.StringIO("text"), "binary mode"),
        (None, "not NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_photo_is_named(photo, message):
    with pytest.raises(zoo.Error, match=message):
        read_photo(photo)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_gives_a_photo_or_an_error(format, position, damage):
    data = bytearray(oriented(Image.fromarray(pixels()), 6, format))
    data[position : position + len(damage)] = damage
    try:
        assert read_photo(bytes(data)).mode == "RGB"
    except zoo.Error as error:
        assert "the photo" in str(error)
