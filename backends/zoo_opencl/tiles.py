"""The shapes in which gemm.cl can cut a matrix product, and a model of which is fastest."""

from itertools import product as combinations
from typing import NamedTuple

from zoo_opencl.device import Device
from zoo_opencl.launch import ceil_div, round_up


class Product(NamedTuple):
    rows: int
    quads: int
    groups: int
    words: int
    mma: bool


class Tile(NamedTuple):
    """The names are those of gemm.cl."""

    rows: int
    quads: int
    down: int
    across: int
    depth: int
    slices: int
    stages: int
    flip: int = 0

    @property
    def items(self) -> int:
        return self.down * self.across * self.slices

    def band(self, mma: bool) -> int:
        """How many neighbouring items lie side by side, so that they share what they read from local memory."""
        return 4 if mma else min(self.across, 8)

    def count(self, product: Product) -> int:
        down = ceil_div(product.rows, self.rows * self.down)
        return product.groups * down * ceil_div(product.quads, self.quads * self.across)

    def local_bytes(self, mma: bool) -> int:
        rows, quads = self.rows * self.down, self.quads * self.across
        stage = rows * (self.depth // 4 + 1) + self.depth * (quads + 2 * mma)
        return 16 * self.slices * max(self.stages * stage, rows * quads if self.slices > 1 else 0)

    def __str__(self) -> str:
        return "tile " + " ".join(map(str, self))


SHAPES = [
    (8, 2, 16, 16),
    (8, 2, 16, 8),
    (8, 2, 8, 16),
    (8, 2, 8, 8),
    (8, 2, 32, 4),
    (8, 2, 16, 4),
    (8, 1, 16, 8),
    (8, 1, 32, 4),
    (8, 1, 8, 16),
    (8, 1, 8, 8),
    (8, 1, 4, 8),
    (4, 2, 8, 8),
    (4, 2, 8, 4),
    (4, 1, 16, 16),
    (4, 1, 16, 8),
    (4, 1, 8, 8),
    (4, 1, 4, 8),
    (4, 1, 8, 4),
    (4, 1, 4, 4),
    (2, 1, 8, 8),
    (2, 1, 8, 4),
    (2, 1, 4, 4),
    (1, 1, 4, 4),
    (4, 1, 1, 1),
]


def plan_depth(device: Device, image: Product) -> tuple[int, int]:
    """How many runs a layer's sums are cut into, and their length: enough that one image can fill the device."""
    items = ceil_div(image.rows, 4) * image.quads * image.groups
    runs = 1
    while device.is_gpu and runs < 8 and items * runs < 160 * device.units and image.words >= 64 * runs:
        runs *= 2
    run = ceil_div(image.words, runs)
    step = next(step for step in (32, 16, 8) if step == 8 or round_up(run, step) <= 1.1 * run)
    return runs, round_up(run, step)


def rank_tiles(device: Device, product: Product, runs: int, longest_run: int) -> list[Tile]:
    if not device.is_gpu:
        return [Tile(4, 2, 1, 1, 8, 1, 1)]
    tiles = [Tile(*shape, *rest) for shape in SHAPES for rest in combinations((8, 16, 32), {1, runs}, (1, 2))]
    tiles = [
        t
        for t in tiles
        if t.items <= device.max_group
        and t.local_bytes(product.mma) <= device.local_bytes - 64
        and product.words // runs % t.depth == 0
        and (not product.mma or (t.down % 8 == 0 and t.across % 4 == 0 and t.rows % 2 == 0))
    ]
    return sorted(tiles, key=lambda tile: _cost(device, product, tile))


def _cost(device: Device, product: Product, tile: Tile) -> float:
    waves = ceil_div(tile.count(product), device.units)
    steps = product.words / tile.slices / tile.depth
    team = tile.down * tile.across
    loads = tile.depth * (tile.rows * tile.down / 4 + tile.quads * tile.across) / team
    work = (
        tile.depth * (4 * tile.rows * tile.quads / (4 if product.mma else 1) + 6 * (tile.rows / 4 + tile.quads))
        + 20 * loads
        + 30
        + 10 * (tile.stages == 1)
        + 1000 * (loads > 8)
    )
    return steps * (work * max(1, waves * ceil_div(tile.items, 32) / 4) + 400)
