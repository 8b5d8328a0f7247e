"""Inputs and weights that are made up, from fixed seeds."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from zoo.graph import Tensor, ops
from zoo_benchmarks.job import Port


def takes_integers(port: Port) -> bool:
    return not port.scale and np.dtype(port.dtype).kind != "f"


def noise(port: Port, count: int, random: np.random.Generator) -> np.ndarray:
    """Each input has a stream of its own, so that its first item does not depend on `count`."""
    (random,), shape = random.spawn(1), (count, *port.shape[1:])
    if takes_integers(port):
        return random.integers(0, 128, shape).astype(port.dtype)
    return random.standard_normal(shape, np.float32)


def write_noisy_photo(path: Path) -> None:
    """Blurred, so that it takes about as long to decode as a photo."""
    pixels = np.random.default_rng(0).integers(0, 256, (94, 125, 3), np.uint8)
    Image.fromarray(pixels).resize((500, 375)).save(path, quality=90)


def without_zeros(parameter: Tensor) -> np.ndarray:
    """Positive filters that sum to a half, under shifts above 2: no ReLU ever gives zero, and nothing overflows."""
    assert isinstance(parameter.op, ops.Parameter)
    values = np.random.default_rng(zlib.crc32(parameter.name.encode())).random(parameter.shape, np.float32)
    match parameter.op.role:
        case "weights":
            return values / (2 * values.sum(axis=tuple(range(1, values.ndim)), keepdims=True))
        case "bias" | "shift":
            return values + 2
    return np.full(parameter.shape, parameter.op.role != "mean", np.float32)
