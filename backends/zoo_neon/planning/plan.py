"""What planning gives."""

from typing import NamedTuple

from zoo.backend import Step
from zoo_neon.packing.block import Block
from zoo_neon.runtime.schedule import Schedule


class Plan(NamedTuple):
    schedule: Schedule  # whose ends are the region's inputs, and then its outputs
    blocks: list[Block]
    steps: list[Step]
