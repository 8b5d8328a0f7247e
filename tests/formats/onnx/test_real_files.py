import numpy as np
import pytest
from PIL import Image, ImageDraw

import zoo
from tests.formats.onnx import oracle

FILES = {"mnist_8": (1, 28, 28), "super_resolution_10": (1, 224, 224), "version-slim-320": (3, 240, 320)}


@pytest.mark.parametrize("target", ["reference", "neon", "opencl"])
@pytest.mark.parametrize("name", FILES)
def test_agrees_with_onnx_runtime_alone_and_in_a_batch(data, name, target):
    path, x = data / "onnx" / f"{name}.onnx", oracle.noise(3, *FILES[name])
    model = zoo.load(path, target, strict=True)
    assert sum(node.op.kind == "transpose" for node in model.graph.nodes) == 1
    singles = [oracle.listed(model(item[None])) for item in x]
    oracle.assert_agree(singles[0], oracle.run(path, x[:1]))
    for batched, parts in zip(oracle.listed(model(x)), zip(*singles, strict=True), strict=True):
        np.testing.assert_array_equal(batched, np.concatenate(parts), strict=True)


# Each file's input at a size that it takes, and the pixels' largest value.
SHIPPED = {
    "FastestDet": ((3, 352, 352), 1),
    "SINet_Softmax": ((3, 320, 320), 1 / 64),
    "deeplabv3_tf2onnx": ((257, 257, 3), 1),
    "lyt_net_320x240": ((240, 320, 3), 1),
    "mlsd_320_tiny": ((320, 320, 4), 255),
    "nanodet_m_320": ((3, 320, 320), 1),
    "ppocr_v2_rec_en": ((3, 32, 120), 1),
    "ppocrv3_det": ((3, 96, 160), 1),
    "retinaface_640_opt": ((3, 640, 640), 1),
    "style_mosaic_nc8": ((3, 256, 256), 255),
    "tbefn_180x320": ((3, 180, 320), 1),
    "yolox_nano": ((3, 416, 416), 255),
    "yunet_n_dynamic": ((3, 96, 128), 255),
}


def photo(data, shape, white):
    is_last = shape[2] <= 4
    (height, width), channels = (shape[:2], shape[2]) if is_last else (shape[1:], shape[0])
    image = Image.open(data / "darknet/person.jpg").convert("RGBA" if channels == 4 else "RGB").resize((width, height))
    ImageDraw.Draw(image).text((8, 4), "Horse and dog", "black", font_size=20)  # for the models that read
    x = np.asarray(image, np.float32)[None] * np.float32(white / 255)
    return x if is_last else x.transpose(0, 3, 1, 2).copy()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zoo.Notice")
@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_float_file_agrees_with_onnx_runtime(data, name):
    path, x = data / "models" / f"{name}.onnx", photo(data, *SHIPPED[name])
    oracle.assert_agree(zoo.load(path, "reference")(x), oracle.run(path, x), share=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("face_yolo11n_qdq", 640),
        ("yolov5n_fp16", 640),
        ("yolov8n_dynamic_int8", 640),
        ("yolov8n-seg_dynamic_int8", 320),
    ],
)
def test_a_shipped_narrow_file_agrees_with_onnx_runtime_on_average(data, name, side):
    """Rounding errors grow through a network, so the bound is on their mean. The runtime's kernels differ by 0.2%."""
    path, x = data / "models" / f"{name}.onnx", photo(data, (3, side, side), 1)
    model = zoo.load(path, "reference", strict=True)
    expected = oracle.run(path, x.astype(np.float16) if "fp16" in name else x)
    for got, want in zip(oracle.listed(model(x)), expected, strict=True):
        assert np.abs(got - want).mean() < 0.005 * np.ptp(want)
    if "qdq" in name:
        assert {node.dtype for node in model.graph.nodes if node.op.kind == "conv"} == {"u8"}
