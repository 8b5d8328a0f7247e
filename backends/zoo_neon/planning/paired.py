"""Where paired products pay, and the calls that balance their inputs."""

from zoo.backend import ceil_div, round_up
from zoo.graph import DType
from zoo_neon.contracts.balance import Balance, BalanceArguments
from zoo_neon.contracts.indirection import Source
from zoo_neon.cpu import LANES
from zoo_neon.instructions import for_gemm
from zoo_neon.instructions.paired import Paired
from zoo_neon.packing.paired import Balancing
from zoo_neon.planning.addresses import Address
from zoo_neon.planning.context import Context
from zoo_neon.planning.tasks import Call
from zoo_neon.planning.windows import Windows
from zoo_neon.runtime.memory import ALIGNMENT

FEWEST_ROWS = 8  # with fewer, fetching the weights sets the pace
# In plain multiply-adds of whole vectors, fitted on Zen 5.
COST_PER_TURN = 1.08
COST_PER_OUTPUT_VECTOR = 3  # to undo the balancing
COST_PER_INPUT_VECTOR = 16  # to balance it
COST_PER_ROW = 45


def saved_by_pairing(dtype: DType, inputs: int, outputs: int, rows: int | None) -> float:
    """As a share of a plain product's time, for one image's `rows`. None is any number of them."""
    if not Paired.runs(dtype) or (rows is not None and rows < FEWEST_ROWS):
        return 0
    plain, paired = for_gemm(dtype, inputs, outputs), Paired(dtype)
    turns = ceil_div(inputs, paired.depth) * paired.turns
    multiplying = paired.tile_cost(outputs) * (turns * COST_PER_TURN + COST_PER_OUTPUT_VECTOR)
    balancing = ceil_div(inputs, LANES) * COST_PER_INPUT_VECTOR + COST_PER_ROW
    return 1 - (multiplying + balancing) / (plain.tile_cost(outputs) * inputs)


class Balancer:
    """Makes one balanced row of each window, in the thread's own memory."""

    def __init__(self, balancing: Balancing, inputs: int, context: Context, windows: Windows | None = None) -> None:
        """`inputs` are those of one tap. Without `windows`, each pixel is a row."""
        taps = windows.taps if windows else 1
        self._balancing, self._inputs, self._space = balancing, inputs, context.space
        self._length = round_up(taps * inputs, Paired.depth)
        self._kernel = context.space.kernel(Balance(pointwise=not windows or windows.is_pointwise))
        # A vector of zeros ends each row. An odd number of cache lines spreads the rows over the cache's sets.
        self.pitch = round_up(4 * taps * inputs + ALIGNMENT, 2 * ALIGNMENT) + ALIGNMENT

    def room(self, name: str, size: int) -> Address:
        """With more for what lies in front of the first row."""
        return self._space.local(name, ALIGNMENT + size) + ALIGNMENT

    def call(self, source: Source, out: Address, rows: range, groups: int = 1, group_stride: int = 0) -> Call:
        scales, marks = self._balancing.input_scales, self._balancing.pair_marks
        arguments = BalanceArguments(source, self._inputs, self._length, group_stride, scales, marks, out, self.pitch)
        return Call(self._kernel, arguments, rows, range(groups), opens=True)
