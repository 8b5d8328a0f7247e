"""Sizes above anything real. Input past one is refused before memory is set aside for it."""

from zoo.errors import Error

IMAGE_PIXELS = 2**28
IMAGE_SIDE = 2**17
TENSOR_BYTES = 2**31
ARENA_BYTES = 2**33
NODES = 50_000
CFG_BYTES = 2**20
MANIFEST_BYTES = 2**24


def enforce(what: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise Error(f"{what} has {amount:,} {unit}, and the limit is {limit:,}. Use a smaller one.")
