"""A region's plan for one batch size."""

from typing import NamedTuple

from zoo.backend import Settings, Step
from zoo.graph import Graph
from zoo_neon.packing.block import Block
from zoo_neon.packing.store import WeightStore
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.linking import link
from zoo_neon.planning.lowering import lower
from zoo_neon.planning.placement import place
from zoo_neon.planning.strided import any_size_kernels
from zoo_neon.planning.strips import join_into_strips
from zoo_neon.runtime.schedule import Schedule


class Plan(NamedTuple):
    schedule: Schedule  # whose ends are the region's inputs, and then its outputs
    blocks: list[Block]
    steps: list[Step]


def plan(region: Graph, settings: Settings, batch: int, weights: WeightStore) -> Plan:
    context = Context(settings, batch, weights)
    layers = lower(region, context)
    places = place(region, layers, context)
    runs = join_into_strips(region, layers)
    stages = []
    for run in runs:
        context.space.begin_step()
        stages.append(run.stages(places))
    if settings.any_size:  # another size may need a padding or a crop that this one does not
        for x in {layer.output.dtype: layer.output for layer in layers}.values():
            any_size_kernels((x.dtype,), EpiloguePlan.of_copy(x, x, context), None, context)
    schedule = link(stages, context)
    weights.finish()
    return Plan(schedule, list(context.space.blocks), [run.step for run in runs])
