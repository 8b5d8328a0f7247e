"""What a worker process is told."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class LeftOut(Exception):
    """Why a contestant cannot take part."""


class Port(NamedTuple):
    """An input or output of a model file."""

    shape: list[Any]  # None where a size is open
    dtype: str
    scale: float = 0.0  # unless it is quantized
    zero_point: int = 0

    def stored(self, real: np.ndarray) -> np.ndarray:
        if not self.scale:
            return real.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        return np.clip(np.rint(real / self.scale) + self.zero_point, limits.min, limits.max).astype(self.dtype)

    def real(self, stored: np.ndarray) -> np.ndarray:
        return (stored.astype(np.float32) - self.zero_point) * self.scale if self.scale else stored


@dataclass(frozen=True)
class Job:
    contestant: str
    model: str  # a file, or what `zoo.load` takes
    measure: str
    threads: int
    expected: str  # a file with the right outputs for the first item
    inputs: str = ""  # an .npz file with some different items for each input
    dtype: str = "f32"
    batch: int = 1
    channels_first: bool = False  # whether the contestant's maps are NCHW where those files' are NHWC
    photos: list[str] = field(default_factory=list)
    recipe: dict[str, Any] | None = None  # the arguments of `photo_to_input`, for a model that knows its own
    options: dict[str, Any] = field(default_factory=dict)  # for `zoo.load`
    input_ports: list[Port] = field(default_factory=list)  # of a file that the contestant reads as it is
    output_ports: list[Port] = field(default_factory=list)

    def __post_init__(self) -> None:
        for ports in (self.input_ports, self.output_ports):
            ports[:] = [Port(*port) for port in ports]  # JSON makes them lists
