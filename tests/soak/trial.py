"""What a run is given, and what it gives back."""

import json
import math
import multiprocessing
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

import zoo
from zoo import graph as g
from zoo.vision import find_photos

Value = TypeVar("Value")

SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf
    timed: bool = False  # so it means little on a busy machine

    @property
    def holds(self) -> bool:
        return self.least <= self.value <= self.most

    @property
    def bounds(self) -> str:
        if math.isinf(self.least):
            return "" if math.isinf(self.most) else f"at most {self.most:g}"
        return f"at least {self.least:g}" if math.isinf(self.most) else f"{self.least:g} to {self.most:g}"


@dataclass(frozen=True)
class Trial:
    load: Callable[..., zoo.Model]
    photos: Path
    scratch: Path
    short: bool

    def size(self, long: int, short: int) -> int:
        return short if self.short else long

    def folder_of(self, count: int) -> Path:
        """One folder of `count` links, to the photos in turn or, in a short run, to a few tiny ones."""
        originals = [self._tiny_photo(seed) for seed in range(13)] if self.short else find_photos(self.photos)
        folder = self.scratch / f"photos-{count}"
        folder.mkdir()
        for number, original in enumerate(islice(cycle(originals), count)):
            (folder / f"{number:08}.jpg").symlink_to(original)
        return folder

    def _tiny_photo(self, seed: int) -> str:
        path = self.scratch / f"tiny-{seed}.jpg"
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8)).save(path)
        return str(path)


def load_tiny(**options: Any) -> zoo.Model:
    x = g.input((32, 32, 3))
    graph = g.Graph(x, g.fully_connected(g.relu(g.conv(x, "conv", 16, 3, stride=2, padding=1)), "logits", 10))
    recipe = zoo.Recipe("logits", "crop", "bicubic", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    return zoo.load(graph, **{"weights": "random", "recipe": recipe} | options)


def noise_for(model: zoo.Model, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(model.signature.inputs[0].shape, np.float32)


def megabytes(field: str = "VmRSS") -> float:
    """This process's resident memory, or with "VmHWM" its peak."""
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def in_new_process(function: Callable[..., Value], *arguments: Any) -> Value:
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def count_rows(output: Path) -> int:
    return output.read_bytes().count(b"\n") if output.exists() else 0


def rows_amiss(output: Path, expected: Path) -> int:
    """How many rows are missing, doubled or different, in any order."""
    found, wanted = (Counter(path.read_text().splitlines()) for path in (output, expected))
    assert all("result" in json.loads(row) for row in wanted), "the photos must all be readable"
    return (found - wanted).total() + (wanted - found).total()
