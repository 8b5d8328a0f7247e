"""Published detectors, segmenters and landmark models, on a real photo, against LiteRT."""

import json

import numpy as np
import pytest
from PIL import Image

import zoo
from zoo.resolving import resolve

FLOAT = [
    "models/mp_face_full_range_sparse",
    "models/mp_face_short_range",
    "models/mp_hand_landmark_lite",
    "models/mp_selfie_segmentation",
    "models/ultraface_RFB-320",
    "models/yunet_f32",
    "small/upsample_dynamic",
]


def photo_for(oracle, data):
    """From 0 to 1, or else as the 8-bit input's steps."""
    port = oracle.inputs[0]
    _, height, width, channels = port["shape"]
    image = Image.open(data / "darknet" / "person.jpg").convert("RGBA").resize((width, height))
    pixels = np.array(image, np.float32)[None, ..., :channels]
    scale, offset = port["quantization"]
    return (pixels + int(np.iinfo(port["dtype"]).min) - offset) * scale if scale else pixels / 255


@pytest.mark.parametrize("name", FLOAT)
def test_a_float_file(data, litert, name):
    oracle, model = litert(data / f"{name}.tflite"), zoo.load(data / f"{name}.tflite", "reference")
    x = photo_for(oracle, data)
    results = model(x)
    for got, expected in zip(results if len(oracle.outputs) > 1 else [results], oracle(x), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4 * max(np.abs(expected).max(), 1), rtol=0, strict=True)
    assert not resolve(data / f"{name}.tflite")[0].open_axes


@pytest.mark.parametrize("name", ["coral_deeplabv3_dm05_quant", "mlperf_vww_96_int8", "yolov8n_full_integer_quant"])
def test_an_8_bit_file_is_as_close_as_litert_is_to_itself(data, litert, name):
    path = data / "models" / f"{name}.tflite"
    x = photo_for(litert(path), data)
    (expected,), (other,) = litert(path)(x), litert(path, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")(x)
    got = zoo.load(path, "reference")(x)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert np.abs(got - expected).mean() <= 1.5 * np.abs(other - expected).mean()


def test_ssd_finds_what_litert_does(data, litert):
    path = data / "models" / "ssd_mobilenet_v1_quant.tflite"
    x = photo_for(litert(path), data)
    (boxes, classes, scores, count), expected = zoo.load(path, "reference")(x), litert(path)(x)
    np.testing.assert_allclose(boxes[:, :3], expected[0][:, :3], atol=0.02, strict=True)
    np.testing.assert_array_equal(classes, expected[1], strict=True)
    np.testing.assert_allclose(scores, expected[2], atol=0.02, strict=True)
    np.testing.assert_array_equal(count, expected[3], strict=True)


def test_weights_typed_uint8_between_float_maps_are_signed(data, litert):
    path, x = data / "small" / "hybrid_uint8.tflite", np.random.default_rng(0).integers(-127, 128, (1, 8, 8, 4))
    x = (x / 127).astype(np.float32)  # on LiteRT's own steps, since it rounds this layer's input
    np.testing.assert_allclose(zoo.load(path, "reference")(x), litert(path)(x)[0], atol=1e-4)


def test_embedded_metadata(data):
    def metadata(name):
        return resolve(data / f"{name}.tflite")[0].metadata

    mobilenet = metadata("mobilenet/mobilenet_v1_0.75_192_quant")
    assert mobilenet["labels"].splitlines() == (data / "mobilenet" / "imagenet_labels.txt").read_text().splitlines()
    assert (json.loads(mobilenet["mean"]), json.loads(mobilenet["std"])) == ([128], [128])
    assert json.loads(metadata("models/mp_selfie_segmentation")["std"]) == [255]
    assert json.loads(metadata("models/yolov8n_full_integer_quant")["names"])["16"] == "dog"
