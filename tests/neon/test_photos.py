from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiny import RECIPE, classifier, pixels
from zoo.vision import read_photo
from zoo.vision.preprocessing import Preprocessor
from zoo_neon.photos import resampler

sides = st.integers(20, 200)


@pytest.mark.parametrize("fit", ["crop", "stretch", "letterbox"])
@settings(max_examples=60)
@given(sides, sides, st.integers(1, 70), st.sampled_from(["bicubic", "bilinear"]))
def test_the_resampler_gives_pillows_bits(fit, width, height, side, filter):
    image, recipe, shape = (
        read_photo(pixels(0, width, height)),
        replace(RECIPE, fit=fit, filter=filter),
        (side, side, 3),
    )
    np.testing.assert_array_equal(Preprocessor(recipe, shape, resampler())(image), Preprocessor(recipe, shape)(image))


def test_a_model_on_neon_uses_it(monkeypatch):
    expected = classifier("reference").preprocess(pixels())
    monkeypatch.delattr("PIL.Image.Image.resize")
    np.testing.assert_array_equal(classifier("neon").preprocess(pixels()), expected)
