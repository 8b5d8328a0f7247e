"""The Compute Library's three networks, against transcriptions in plain NumPy that share nothing with our graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import zoo
from zoo.resolving import resolve

TARGETS = ["reference", "neon"]


class Folder:
    """Saves each array that a transcription asks for, so the folder holds exactly those files."""

    def __init__(self, path):
        self.path, self.generator, self.values = path, np.random.default_rng(0), 0
        path.mkdir(parents=True)

    def save(self, name, values):
        np.save(self.path / f"{name}.npy", values := np.asarray(values, np.float32))
        self.values += values.size
        return values

    def uniform(self, name, shape, low, high):
        return self.save(name, self.generator.uniform(low, high, shape))

    def kernel(self, name, shape, gain=1.4):
        values = self.generator.standard_normal(shape, np.float32)
        values -= values.mean(axis=tuple(range(1, len(shape))), keepdims=True)
        return self.save(name, values * gain / np.sqrt(np.prod(shape[1:])))

    def bias(self, name, channels):
        return self.uniform(name, channels, -0.2, 0.2)[:, None, None]

    def scale(self, x, name):
        shape = x.shape[1], 1, 1
        return x * self.uniform(f"{name}_mul", shape, 0.7, 1.3) + self.uniform(f"{name}_add", shape, -0.2, 0.2)


def taps(x, size, stride, pad, fill=0):
    x = np.pad(x, [(0, 0), (0, 0), pad, pad], constant_values=fill)
    span = x.shape[2] - size + 1
    return {(i, j): x[:, :, i : i + span : stride, j : j + span : stride] for i, j in np.ndindex(size, size)}


def convolve(x, kernel, stride=1, pad=(0, 0)):
    """NCHW, and grouped if the kernel has fewer inputs than `x`."""
    outputs, inputs, size, _ = kernel.shape
    groups, total = x.shape[1] // inputs, 0
    for (i, j), tap in taps(x, size, stride, pad).items():
        weights = np.ascontiguousarray(kernel[:, :, i, j]).reshape(groups, -1, inputs)
        total = total + weights @ tap.reshape(len(x), groups, inputs, -1)
    return total.reshape(len(x), outputs, *tap.shape[2:])


def logistic(x):
    return 1 / (1 + np.exp(-x))


def plain_resnext(x, files):
    x = x * files.uniform("bn_data_mul", (3, 1, 1), 0.015, 0.02) + files.uniform("bn_data_add", (3, 1, 1), -2.2, -1.8)
    x = convolve(x, files.kernel("conv0_weights", (64, 3, 7, 7)), 2, (2, 3)) + files.bias("conv0_biases", 64)
    x = np.max(list(taps(x.clip(0), 3, 2, (0, 1), -np.inf).values()), axis=0)
    for stage, (units, d) in enumerate(zip([3, 4, 6, 3], [256, 512, 1024, 2048], strict=True), 1):
        for unit in range(1, units + 1):
            p, t, c = f"stage{stage}_unit{unit}_", 2 if unit == 1 and stage != 1 else 1, x.shape[1]
            y = convolve(x, files.kernel(p + "conv1_weights", (d // 2, c, 1, 1))) + files.bias(
                p + "conv1_biases", d // 2
            )
            kernel = files.kernel(p + "conv2_weights", (d // 2, d // 64, 3, 3))
            y = files.scale(convolve(y.clip(0), kernel, t, (1, 1) if t == 1 else (0, 1)), p + "bn2").clip(0)
            y = convolve(y, files.kernel(p + "conv3_weights", (d, d // 2, 1, 1), 1)) + files.bias(p + "conv3_biases", d)
            if unit == 1:
                x = files.scale(convolve(x, files.kernel(p + "sc_weights", (d, c, 1, 1)), t), p + "sc_bn")
            x = (x + y).clip(0)
    assert x.shape[1:] == (2048, 7, 7)
    return x.mean(axis=(2, 3))


def plain_mobilenet(x, files):
    def layer(x, name, shape, stride=1, pad=(0, 0)):
        kernel = files.kernel(f"{name}_weights", shape, 1.7)
        kernel = kernel[:, None] if len(shape) == 3 else kernel
        return convolve(x, kernel, stride, pad) + files.bias(f"{name}_biases", shape[0])

    x = layer(x, "stem", (16, 3, 3, 3), 2, (0, 1)).clip(0, 6)
    for block, outputs in enumerate([16, 32, 32, 64, 64, *[128] * 6, 256, 256]):
        stride, pad = (2, (0, 1)) if block in (1, 3, 5, 11) else (1, (1, 1))
        x = layer(x, f"block{block}_depthwise", (x.shape[1], 3, 3), stride, pad).clip(0, 6)
        x = layer(x, f"block{block}_pointwise", (outputs, x.shape[1], 1, 1)).clip(0, 6)
    x = np.mean(list(taps(x, 7, 2, (0, 0)).values()), axis=0)
    return logistic(layer(x, "classifier", (11, 256, 1, 1))).reshape(len(x), 11)


def plain_detector(heads, files, jitter):
    """`jitter` moves the constants from their usual values, to show that each is read from its file."""
    anchors = np.reshape([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (9, 2))
    names = [("Reshape_3", "mul_y", "mul_1"), ("Reshape_7", "mul_3_y", "mul_4"), ("Reshape_11", "mul_6_y", "mul_7")]

    def save(name, values):
        return files.save(name, values + files.generator.uniform(0, jitter, np.shape(values)))

    scales = []
    for raw, g, step, first, (cell, stride, anchor) in zip(
        heads, [13, 26, 52], [32, 16, 8], [6, 3, 0], names, strict=True
    ):
        places = [(row, column, a) for row in range(g) for column in range(g) for a in range(3)]
        cell = save(f"detector_yolo-v3_{cell}", [(column, row) for row, column, _ in places])
        stride = save(f"detector_yolo-v3_{stride}", [step, step])
        anchor = save(f"detector_yolo-v3_{anchor}", [anchors[first + a] for _, _, a in places])
        rows = raw.reshape(-1, 85)
        scales.append(
            np.hstack([(logistic(rows[:, :2]) + cell) * stride, np.exp(rows[:, 2:4]) * anchor, logistic(rows[:, 4:])])
        )
    x, y, w, h, rest = np.split(np.vstack(scales), [1, 2, 3, 4], axis=1)
    w, h = w * save("ConstantFolding_truediv_recip", [0.5]), h * save("ConstantFolding_truediv_1_recip", [0.5])
    return np.hstack([x - w, y - h, x + w, y + h, rest])


@pytest.fixture(scope="module")
def resnext(tmp_path_factory):
    root = tmp_path_factory.mktemp("acl")
    files = Folder(root / "cnn_data" / "resnext50_model")
    x = files.generator.uniform(0, 255, (2, 3, 224, 224)).astype(np.float32)
    expected = plain_resnext(x, files)
    assert (len(list(files.path.iterdir())), files.values) == (128, 22_957_190)
    return root, x, expected


@pytest.mark.parametrize("target", TARGETS)
def test_resnext50(resnext, target):
    root, x, expected = resnext
    assert np.abs(expected[0] - expected[1]).max() > 0.1
    assert_allclose(zoo.load("resnext50.acl", target, weights=root, layout="nchw")(x), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("target", TARGETS)
def test_mobilenet_bench(tmp_path, target):
    files = Folder(tmp_path / "bench")
    x = files.generator.uniform(-3, 3, (3, 3, 224, 224)).astype(np.float32)
    expected = plain_mobilenet(x, files)
    assert files.values == 213_595
    assert np.abs(expected[0] - expected[1]).max() > 0.05
    found = zoo.load("mobilenet_bench", target, weights=files.path, layout="nchw")(x)
    assert_allclose(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("from_files", [False, True])
def test_yolov3_detector(tmp_path, target, from_files):
    files = Folder(tmp_path / "cnn_data" / "yolov3_output_detector")
    heads = [files.generator.standard_normal((2, side, side, 255), np.float32) for side in (13, 26, 52)]
    expected = plain_detector([head[1] for head in heads], files, jitter=0.3 if from_files else 0)
    found = zoo.load("yolov3_detector", target, weights=tmp_path if from_files else None, layout="nchw")(*heads)
    assert found.shape == (2, 10647, 85)
    assert np.abs(found[0] - found[1])[:, 4:].mean() > 0.1
    assert_allclose(found[1, :, :4], expected[:, :4], atol=1e-3, rtol=1e-5)
    assert_allclose(found[1, :, 4:], expected[:, 4:], atol=1e-6, rtol=0)


def test_mobilenet_v1_has_the_examples_folders_and_file_names(tmp_path):
    names = resolve("mobilenet_v1.acl")[0].graph.parameters.keys()
    assert len(names) == 27 * 5 + 2
    assert names >= {
        "Conv2d_0_weights",
        "Conv2d_1_depthwise_depthwise_weights",
        "Conv2d_1_depthwise_BatchNorm_moving_variance",
        "Conv2d_13_pointwise_BatchNorm_gamma",
        "Logits_Conv2d_1c_1x1_biases",
    }
    for folder, options in [
        ("mobilenet_v1_1_224_model", {}),
        ("mobilenet_v1_075_160_model", {"width": 0.75, "size": 160}),
    ]:
        (tmp_path / "cnn_data" / folder).mkdir(parents=True)
        with pytest.raises(zoo.Error, match=folder):
            zoo.load("mobilenet_v1.acl", "reference", weights=tmp_path, **options)
