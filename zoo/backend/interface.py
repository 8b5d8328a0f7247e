"""What a backend is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from zoo.backend.resampler import Resampler
from zoo.errors import Error
from zoo.graph import DType, Graph, Tensor
from zoo.host.cores import usable_cores

API_VERSION = 1


@dataclass(frozen=True)
class Settings:
    """What the user asked of `zoo.load`."""

    threads: int = field(default_factory=usable_cores)
    fast_math: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # a backend is given only those that it declares
    any_size: bool = False  # this backend will be asked to compile the same network again, for other input sizes


@dataclass(frozen=True)
class Step:
    """Nodes that run as one. The last gives the step's result."""

    nodes: tuple[Tensor, ...]
    method: str  # a method hint is met when it equals this
    detail: str = ""


class Executable(ABC):
    """A compiled region. The core calls it from one thread at a time."""

    steps: Sequence[Step]
    max_batch: int = 8  # larger batches arrive in chunks
    device_arrays: tuple[type, ...] = ()  # other array types that `run` takes whole, and then also returns

    @abstractmethod
    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """New arrays for the region's outputs. Inputs are contiguous, of one batch size from 1 up, and read-only."""

    def time_steps(self, inputs: Sequence[np.ndarray]) -> Sequence[float]:
        """The seconds that each step takes in one run."""
        raise Error(f"{type(self).__name__} cannot time its steps. Time the whole model instead.")

    def resampler(self) -> Resampler | None:
        """A resize for photos that gives the same bits as Pillow's, in less time."""
        return None

    def close(self) -> None:  # noqa: B027 - optional
        """Frees what garbage collection would not."""


class Backend(ABC):
    """Registered as a class, and started once for each model that uses it. One that cannot start raises `Error`."""

    name: ClassVar[str]
    api_version: ClassVar[int]  # the `API_VERSION` that it was written for, as a literal
    aliases: ClassVar[tuple[str, ...]] = ()
    dtypes: ClassVar[frozenset[DType]] = frozenset({DType.F32})
    options: ClassVar[frozenset[str]] = frozenset()  # the keyword arguments of `zoo.load` that it takes

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def describe(self) -> str:
        """The hardware in use, for the plan."""
        return ""

    def diagnose(self) -> Sequence[str]:
        """Lines for `zoo doctor`."""
        return [self.describe()]

    @abstractmethod
    def decline(self, node: Tensor) -> str | None:
        """Why this backend cannot run `node`, or None to claim it. Cheap, and with no side effects."""

    @abstractmethod
    def compile(self, region: Graph) -> Executable:
        """`region` holds only nodes that were claimed. Whatever is not `batched` in it is a constant."""
