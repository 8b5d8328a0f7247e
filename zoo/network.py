"""What models and importers give to `zoo.load`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from zoo.graph import Graph
from zoo.vision.recipe import Recipe


@dataclass(frozen=True)
class Network:
    graph: Graph
    weights: Mapping[str, np.ndarray] | None = None  # for the graph's parameters, if it has any
    recipe: Recipe | None = None
    layout: Literal["nhwc", "nchw"] | None = None  # set by a file whose graph takes and gives arrays as the file does
    # Set by a file whose operators touch its first axis. Every input and output then has a batch axis of ours in front
    # of the file's whole shape, which callers do not see.
    fixed_batch: bool = False


@dataclass(frozen=True)
class Importer:
    """`read(path, **options)` takes the keyword arguments of `zoo.load` that its signature names, such as `shapes`."""

    suffix: str
    read: Callable[..., Network]


@dataclass(frozen=True)
class ModelSpec:
    """`build(**options)` takes the keyword arguments of `zoo.load` that its signature names, such as `size`."""

    name: str  # architecture.tag, or the architecture alone
    build: Callable[..., Graph]
    recipe: Recipe | None = None
