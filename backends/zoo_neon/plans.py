"""A region's plans, through the cache. A warm start finds its plan there, and so does not even import the planner."""

import pickle

import zoo
import zoo_neon
from zoo.backend import Settings, Step, cache
from zoo.graph import Graph, digest_of, ops
from zoo_neon import cpu
from zoo_neon.caches import CACHES
from zoo_neon.packing.store import FEWEST_CACHED_BYTES, WeightStore
from zoo_neon.planning.plan import Plan
from zoo_neon.runtime import native


def weights_key(region: Graph, settings: Settings) -> bytes | None:
    """Of the region's packed weights, if they are worth an entry. Neither the threads nor an open size count."""
    if settings.any_size:
        weighted = [node for node in region.nodes if isinstance(node.op, ops.Filter | ops.MatMul)]
        constants = [x for node in weighted for x in node.inputs[1:]]
    else:
        constants = [x for x in region.tensors if not x.batched]
    if sum(x.type.nbytes for x in constants) < FEWEST_CACHED_BYTES:
        return None
    contents = [x.digest for x in constants] if settings.any_size else region.digest
    code = cache.code_digest(zoo), cache.code_digest(zoo_neon)
    machine = cpu.NAME, cpu.VECTORS.name, cpu.FEATURES, cpu.AMX
    return digest_of("neon weights", contents, settings.fast_math, code, machine)


def plan_for(region: Graph, settings: Settings, batch: int, weights: WeightStore, draft: bool) -> Plan:
    is_kept = not settings.any_size  # or each size would leave an entry
    if is_kept and (plan := _find(region, settings, batch, weights)):
        return plan

    from zoo_neon.planning.passes import make_plan

    plan = make_plan(region, settings, batch, weights, draft)
    if is_kept and plan.blocks == [weights.cached]:
        numbers = {node: number for number, node in enumerate(region.nodes)}
        steps = [([numbers[node] for node in step.nodes], step.method, step.detail) for step in plan.steps]
        cache.store(_plan_key(settings, batch, weights), pickle.dumps((plan.schedule, steps)))
    return plan


def _find(region: Graph, settings: Settings, batch: int, weights: WeightStore) -> Plan | None:
    if not weights.cached or not (entry := cache.find(_plan_key(settings, batch, weights))):
        return None
    schedule, numbered_steps = pickle.loads(entry.header)
    if not native.load_cached(schedule.kernels):
        return None
    steps = [Step(tuple(region.nodes[number] for number in numbers), *rest) for numbers, *rest in numbered_steps]
    return Plan(schedule, [weights.cached], steps)


def _plan_key(settings: Settings, batch: int, weights: WeightStore) -> bytes:
    """The weights' key covers the region, the CPU and our code, and their index says where each array lies."""
    assert weights.cached
    return digest_of("neon plan", weights.key, weights.cached.index, settings.threads, batch, CACHES)
