"""The passes that make a region's plan for one batch size."""

from zoo.backend import Settings
from zoo.graph import Graph
from zoo_neon.packing.store import WeightStore
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.linking import link
from zoo_neon.planning.lowering import lower
from zoo_neon.planning.placement import place
from zoo_neon.planning.plan import Plan
from zoo_neon.planning.residuals import overwrite_residuals
from zoo_neon.planning.strided import any_size_kernels
from zoo_neon.planning.strips import join_into_strips
from zoo_neon.planning.widening import Widening


def make_plan(region: Graph, settings: Settings, batch: int, weights: WeightStore, draft: bool = False) -> Plan:
    context = Context(settings, batch, weights, draft)
    widening = Widening(region)
    region = widening.graph
    layers = lower(region, context)
    places = place(region, layers, context)
    runs = layers if draft else join_into_strips(region, layers)
    overwrite_residuals(runs, places, context.space)
    stages = []
    for run in runs:
        context.space.begin_step()
        stages.append(run.stages(places))
    if settings.any_size:  # another size may need a padding or a crop that this one does not
        for x in {layer.output.dtype: layer.output for layer in layers}.values():
            any_size_kernels((x.dtype,), EpiloguePlan.of_copy(x, x, context), None, context)
    steps, stages = widening.restore([run.step for run in runs], stages)
    schedule = link(stages, context, sum(x.type.nbytes for x in region.tensors if not x.batched))
    weights.finish()
    return Plan(schedule, list(context.space.blocks), steps)
