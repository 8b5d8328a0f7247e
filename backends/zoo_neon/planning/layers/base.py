"""What every layer has: a group of nodes, and stages of tasks that compute it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from zoo.backend import Group, Step
from zoo.graph import Tensor
from zoo_neon.planning.addresses import NOWHERE, Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.tasks import Stage, Task
from zoo_neon.planning.windows import Windows

Places = Mapping[Tensor, Place]


def pixels_of(x: Tensor) -> int:
    return math.prod(x.shape[:-1])


class Layer(ABC):
    """Its constructor chooses kernels and asks for packed weights. Once tensors have places, `stages` makes calls."""

    method: str
    detail = ""

    def __init__(self, group: Group, context: Context) -> None:
        self.group, self.context = group, context
        self.node, self.x, self.output = group.head, group.head.inputs[0], group.output

    @property
    def step(self) -> Step:
        return Step(self.group.nodes, self.method, self.detail)

    @property
    def plain_constants(self) -> Sequence[Tensor]:
        """Those that its kernels read as they are stored, and which therefore need places."""
        return ()

    def shares_columns(self) -> bool | None:
        """Whether threads should share out output channels. None follows the input, which keeps data in its core."""
        return False

    def residual_place(self, places: Places) -> Place:
        residual = self.group.residual
        return places[residual] if residual else NOWHERE

    @abstractmethod
    def stages(self, places: Places) -> list[Stage]: ...


class BandedLayer(Layer):
    """Can compute any band of its output's lines, which are numbered on through the batch."""

    windows: Windows
    cycles: float  # a rough cost for one image
    weight_bytes = 0

    def find_operands(self, places: Places) -> None:
        """Comes before `band`, for a layer that reads more than its `x` and its residual."""

    @abstractmethod
    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task: ...
