"""The shapes in which gemm.cl can cut a matrix product, and a model of which is fastest."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from zoo.backend import ceil_div, round_up
from zoo_opencl.conv_layer import LONG_SUM
from zoo_opencl.device import Device

MIN_DEPTH, MAX_DEPTH = 8, 32  # words in one step
LONG_SUM_RUN = 2048  # the most words in each run of a long sum
WARP = 32  # items that run in step
SMALLEST_TEAM = 16  # items, among the `SMALL` tiles
FEWEST_CUT_WORDS, MMA_FEWEST_CUT_WORDS = 128, 64  # in a sum that is worth cutting into runs
WARPS_AT_ONCE = 4  # on one compute unit
REGISTERS_PER_LANE = 2048  # of a compute unit, which the warps in flight share
FILLING_QUADS = 2048  # results for each compute unit, from which large tiles pay
MOST_FETCHED = 16  # quads that an item can hold in registers on their way to local memory
MOST_GATHERED = 4  # of those, the ones that it can also compute from a depthwise layer
# With at least so many quads of results for each compute unit, a sum is cut into so many runs.
RUNS_BY_RESULTS = ((600, 1), (300, 2), (60, 4), (4, 8), (0, 16))

# The cost model's unit is the time in which a warp issues one multiply-add. The costs were fitted to timings of
# ResNeXt50's, MobileNet's and YOLOv3's layers on an H100. To fit them again, regress `Trial.time` of every candidate of
# `Gemm` on the terms of `_cost`.
MULTIPLY_COST, MMA_MULTIPLY_COST = 4, 0.1  # a quad of sums, for one word of depth
LOCAL_READ_COST, MMA_LOCAL_READ_COST = 16, 4  # a quad from local memory
FETCH_COST = 135  # a quad from global to local memory
DEPTHWISE_COST = 620  # computing a quad of a joined depthwise layer
EPILOGUE_COST = 155  # a quad of results
STEP_LATENCY = 830  # the wait for a step's loads, where no other work group hides it
SPARE_REGISTERS, DEPTHWISE_SPARE_REGISTERS = 48, 100  # of an item, beside its sums and what it fetches


class Product(NamedTuple):
    """`groups` products of (rows, words) by (words, 4 * quads)."""

    rows: int
    quads: int
    groups: int
    words: int
    mma: bool  # whether the matrix unit does it
    gathered: int = 0  # the quads of a depthwise layer that are worked out for each unit of the left matrix

    @property
    def results(self) -> int:
        """In quads."""
        return self.rows * self.quads * self.groups


class Tile(NamedTuple):
    """The names are those of tile.cl and gemm.cl, and tuner files are keyed by them."""

    rows: int  # of an item's sums
    quads: int
    down: int  # items of a team
    across: int
    depth: int = MAX_DEPTH
    stages: int = 2  # of local memory: 2 is double buffering
    registers: int = 255  # the limit for an item
    flipped: bool = False  # whether the left tile is transposed in local memory
    repeats: int = 1  # how often a tile of under 16 rows is fed to the matrix unit
    slices: int = 1  # teams that share the depth (split-K)

    @property
    def items(self) -> int:
        return self.down * self.across * self.slices

    @property
    def sums(self) -> int:
        return 4 * self.rows * self.quads

    @property
    def height(self) -> int:
        return self.rows * self.down // self.repeats

    def fetches(self, product: Product) -> tuple[int, int]:
        """How many pieces of the left matrix, and quads of the right, an item fetches for each step."""
        pieces = self.height * self.depth // 4 * (product.gathered or 1)
        return ceil_div(pieces, self.down * self.across), ceil_div(self.quads * self.depth, self.down)

    def count(self, product: Product) -> int:
        down = ceil_div(product.rows, self.height)
        return product.groups * down * ceil_div(product.quads, self.quads * self.across)

    def steps(self, product: Product, run: int) -> int:
        return ceil_div(product.words if self.slices == 1 else run, self.depth)

    def local_bytes(self, product: Product) -> int:
        rows, quads = self.height, self.quads * self.across
        left = self.depth * (rows // 4 + 1) if self.flipped else rows * (self.depth // 4 + 1)
        right = self.depth * (quads + 2 if product.mma else quads)
        partial_sums = rows * quads if self.slices > 1 else 0
        return 16 * self.slices * max(self.stages * (left + right), partial_sums)

    def __str__(self) -> str:
        shape = f"{self.rows}x{4 * self.quads} by {self.down}x{self.across}x{self.slices}, {self.height} high"
        label = f"{shape}, {self.stages}x{self.depth} deep, {self.registers} registers"
        return f"{label}, flipped" if self.flipped else label


# The winners among several thousand on an H100: for products that fill the device many times, and for the rest.
LARGE: tuple[Tile, ...] = (
    Tile(8, 2, 8, 16, depth=16, stages=1, registers=168, flipped=True),
    Tile(8, 2, 8, 8, depth=8, registers=128, flipped=True),
    Tile(8, 1, 16, 8, depth=16, stages=1, registers=128, flipped=True),
    Tile(8, 1, 32, 4, depth=16, stages=1, registers=128, flipped=True),
    Tile(4, 1, 8, 8, depth=16, stages=1, registers=96, flipped=True),
)
SMALL = (
    Tile(8, 2, 8, 8, flipped=True),
    Tile(8, 1, 8, 8, flipped=True),
    *(Tile(rows, 1, down, 8) for rows in (7, 4) for down in (4, 8)),
    Tile(4, 1, 4, 16),
    Tile(4, 1, 4, 4),
    Tile(2, 1, 32, 4),
    Tile(2, 1, 4, 8),
    Tile(1, 1, 4, 8),
    Tile(1, 1, 4, 4),
)
LARGE_MMA: tuple[Tile, ...] = (
    Tile(4, 4, 32, 8, depth=16, registers=128),
    Tile(4, 4, 16, 8, depth=16, registers=168),
    Tile(4, 2, 16, 8, stages=1, registers=168),
    Tile(4, 2, 32, 4, stages=1, registers=168),
    Tile(4, 1, 32, 4, depth=16, registers=168),
)
SMALL_MMA = (
    *(Tile(4, 2, down, 8) for down in (16, 8)),
    *(Tile(2, 2, down, across) for down, across in ((16, 8), (8, 16), (8, 8), (16, 4))),
    *(Tile(2, 1, 8, across, repeats=repeats) for across in (4, 8) for repeats in (1, 2, 4)),
    Tile(2, 2, 8, 16, repeats=2),
    Tile(2, 2, 8, 8, repeats=2),
)
# One item to a work group suits a CPU, and is the last resort anywhere.
ALONE = (Tile(4, 2, 1, 1, depth=8, stages=1), Tile(4, 4, 1, 1, depth=8, stages=1), Tile(8, 2, 1, 1, depth=8, stages=1))


def plan_depth(device: Device, image: Product) -> tuple[int, int]:
    """How many runs a layer's sums are cut into, and their length: enough that one image keeps the device busy."""
    results_per_unit = image.results / device.units
    wanted = next(runs for least, runs in RUNS_BY_RESULTS if results_per_unit >= least)
    smallest_team = WARP if image.mma else SMALLEST_TEAM
    is_worth_cutting = image.words >= (MMA_FEWEST_CUT_WORDS if image.mma else FEWEST_CUT_WORDS)
    most = device.max_group // smallest_team if device.is_gpu and is_worth_cutting else 1
    run = round_up(ceil_div(image.words, max(min(wanted, most), 1)), MAX_DEPTH)
    if image.words > LONG_SUM:
        run = min(run, LONG_SUM_RUN)
    return ceil_div(image.words, run), run


def rank_tiles(device: Device, product: Product, runs: int, run: int, longest_run: int) -> Iterator[Tile]:
    """Those that the device can run, the likeliest to be fastest first."""
    if device.is_gpu:
        large, small = (LARGE_MMA, SMALL_MMA) if product.mma else (LARGE, SMALL)
        if longest_run < product.words:  # a total beside each sum needs twice the registers, so the largest is out
            large = tuple(tile._replace(depth=max(tile.depth, 16), registers=255) for tile in large[1:])
        sliced = tuple(tile._replace(slices=runs) for tile in small)
        fills = product.results >= FILLING_QUADS * device.units and not product.gathered

        def ranked(tiles: tuple[Tile, ...]) -> list[Tile]:
            fitted = filter(None, (next(_variants(device, product, tile), None) for tile in tiles))
            return sorted(fitted, key=lambda tile: (tile.sums > device.max_sums, _cost(device, product, run, tile)))

        likely = ranked(large) + ranked(small + sliced) if fills else ranked(small + sliced) + ranked(large)
        shallower = [variant for tile in likely for variant in _variants(device, product, tile)]
        yield from dict.fromkeys(likely + shallower)
    if not product.mma:
        yield from ALONE


def _variants(device: Device, product: Product, tile: Tile) -> Iterator[Tile]:
    """`tile` and its shallower forms, as far as the device and the product allow them."""
    for depth in (MAX_DEPTH, 16, MIN_DEPTH):
        for stages in range(tile.stages, 0, -1):
            variant = tile._replace(depth=depth, stages=stages)
            left, right = variant.fetches(product)
            is_useful = depth <= tile.depth and depth < 2 * product.words  # or half of a step would be padding
            fits_registers = left + right <= MOST_FETCHED and (left <= MOST_GATHERED or not product.gathered)
            fits_device = variant.items <= device.max_group and variant.local_bytes(product) < device.local_bytes
            if fits_device and (depth == MIN_DEPTH or (is_useful and fits_registers)):
                yield variant


def _cost(device: Device, product: Product, run: int, tile: Tile) -> float:
    """Proportional to time: a smooth maximum of what throughput allows and what latency does."""
    (left, right), steps, sums = tile.fetches(product), tile.steps(product, run), tile.rows * tile.quads
    multiply, read = (MMA_MULTIPLY_COST, MMA_LOCAL_READ_COST) if product.mma else (MULTIPLY_COST, LOCAL_READ_COST)
    multiplying = tile.depth * (multiply * sums + read * (tile.rows / 4 + tile.quads))
    gathering = DEPTHWISE_COST * left if product.gathered else 0
    work = steps * (multiplying + FETCH_COST * (left + right) + gathering) + EPILOGUE_COST * sums

    # A compute unit hides waits among the groups that fit in its registers.
    groups, warps = ceil_div(tile.count(product), device.units), ceil_div(tile.items, WARP)
    spare = DEPTHWISE_SPARE_REGISTERS if product.gathered else SPARE_REGISTERS
    registers = min(tile.registers, 4 * (sums + left + right) + spare)
    rounds = ceil_div(groups, max(1, REGISTERS_PER_LANE // (registers * warps)))
    return math.hypot(groups * warps / WARPS_AT_ONCE * work, rounds * (work + STEP_LATENCY * steps))
