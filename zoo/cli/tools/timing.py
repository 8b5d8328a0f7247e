"""Times a model's calls and its steps."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from zoo import limits
from zoo.cli.tools.summary import method_of, operators_of
from zoo.model import Model

Arrays = tuple[np.ndarray, ...]  # one for each input of a model


@dataclass(frozen=True)
class StepTime:
    layer: str
    operators: str
    result: str
    backend: str
    method: str
    ms: float
    share: float
    gflops: float | None  # counted as a direct convolution, so a method that saves multiplies can pass the CPU's peak


def time_calls(
    call: Callable[..., object], arguments: Iterator[Sequence[object]], seconds: float, at_least: int = 1
) -> list[float]:
    """The seconds that each call takes, with the next of `arguments` each time, until `seconds` have passed."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < deadline:
        given = next(arguments)
        start = time.perf_counter()
        call(*given)
        times.append(time.perf_counter() - start)
    return times


def time_steps(model: Model, batches: Sequence[Arrays], seconds: float) -> list[StepTime]:
    """Each step's median, on as much of each batch as the model runs at once."""
    program, plan = model.program, model.plan
    chunks = [[x[: program.max_batch] for x in model.signature.to_graph(batch)] for batch in batches]
    runs: list[list[float]] = []
    time_calls(lambda *inputs: runs.append(program.time_steps(inputs)), cycle(chunks), seconds, at_least=3)
    medians = np.median(runs, axis=0).tolist()
    total, items = sum(medians) or 1.0, len(chunks[0][0])
    found = []
    for step, median in zip(plan.steps, medians, strict=True):
        flops = 2 * items * sum(node.multiplies for node in step.nodes)
        found.append(
            StepTime(
                layer=step.nodes[0].name,
                operators=operators_of(step.nodes),
                result=str(step.nodes[-1].type),
                backend=plan.backend_of(step),
                method=method_of(step),
                ms=median * 1e3,
                share=median / total,
                gflops=flops / median / 1e9 if flops and median else None,
            )
        )
    return found


def noise(model: Model, count: int) -> list[Arrays]:
    """`count` different inputs of the smallest batch, from a fixed seed."""
    rng = np.random.default_rng(0)

    def fill(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        return rng.integers(0, 256, shape, dtype) if dtype == np.uint8 else rng.standard_normal(shape).astype(dtype)

    return [tuple(fill(port.shape, port.dtype) for port in model.signature.inputs) for _ in range(count)]


def in_batches(items: Iterable[Arrays], size: int) -> list[Arrays]:
    """Batches of `size` that hold every item. The last is filled up from the start."""
    items = list(items)
    limits.enforce("The batch", size * max(x.nbytes for x in items[0]), limits.TENSOR_BYTES, "bytes")
    supply = cycle(items)
    groups = ([next(supply) for _ in range(size)] for _ in range(0, len(items), size))
    return [tuple(map(np.concatenate, zip(*group, strict=True))) if size > 1 else group[0] for group in groups]
