"""A compiled region: weights on the device, and for each batch size a list of commands with their arguments set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array
from pyopencl.tools import ImmediateAllocator, MemoryPool

from zoo import Error
from zoo.backend import Executable, Step, announced, plan_arena
from zoo.graph import DType, Graph
from zoo_opencl.commands import Command, bind_first, enqueue, measure
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import FusedLayer, Method
from zoo_opencl.launch import Launcher, Memory
from zoo_opencl.lowering import lower, methods
from zoo_opencl.separable import join_separable
from zoo_opencl.tuner import Tuner

ALIGNMENT = 256
MAX_BATCH, SMALL_DEVICE_BATCH = 64, 8
LARGE_GPU_UNITS = 32
MAX_INDEX = 2**31 - 2**20  # kernels count in int, and may count a little past a tensor's end


@dataclass(frozen=True)
class Schedule:
    commands: Sequence[Command]
    steps: Sequence[int]  # to which each command belongs
    ports: Sequence[tuple[cl.Kernel, int, int]]  # each argument that is an input or output: its index, and which it is


class Region(Executable):
    device_arrays = (Array,)

    def __init__(self, region: Graph, device: Device, tuner: Tuner) -> None:
        self._device, self._tuner = device, tuner
        self._outputs = [x.type for x in region.outputs]
        self._schedules: dict[int, Schedule] = {}
        self._batches_run: set[int] = set()
        self._arena: cl.Buffer | None = None
        with device.in_use():
            self._pool = MemoryPool(ImmediateAllocator(device.queue))
            fused_layers, operands = lower(region, device)
            with tuner.progress(fused_layers, "methods") as each_layer:
                chosen = [tuner.choose_method(fused, methods(fused)) for fused in each_layer]
            self._launchers = [method.launchers() for method in chosen]
            joined = join_separable(region, fused_layers, self._launchers)
            self.steps = [
                _step(fused, method, joined.get(fused.node)) for fused, method in zip(fused_layers, chosen, strict=True)
            ]
            self._ports = {operands[x].place: index for index, x in enumerate((*region.inputs, *region.outputs))}
            self._plan_memory()
            self._schedule(1)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with self._device.in_use():
            return self._run_arrays(inputs) if isinstance(inputs[0], Array) else self._run_numpy(inputs)

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        with self._device.in_use():
            batch = len(inputs[0])
            buffers = [*map(self._device.upload, inputs), *self._new_outputs(batch)]
            seconds = measure(self._device, self._connect(batch, buffers))
        return np.bincount(np.array(self._schedules[batch].steps, int), seconds, len(self.steps)).tolist()

    def close(self) -> None:
        self._launchers, self._schedules, self._arena = [], {}, None
        self._pool.stop_holding()

    def _run_numpy(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        queue, batch = self._device.queue, len(inputs[0])
        sources: list[Any] = [self._pool.allocate(x.nbytes) for x in inputs]
        targets = self._new_outputs(batch)
        outputs = [np.empty((batch, *y.shape[1:]), y.dtype.storage) for y in self._outputs]
        commands = self._connect(batch, [*sources, *targets])
        # Dropping a copy's event waits for it, so these are kept until the end.
        uploads = [cl.enqueue_copy(queue, *pair, is_blocking=False) for pair in zip(sources, inputs, strict=True)]
        self._enqueue(batch, commands)
        for output, target in zip(outputs, targets, strict=True):
            cl.enqueue_copy(queue, output, target)  # the first waits for all the work, sooner than an event would
        del uploads
        return outputs

    def _run_arrays(self, inputs: Sequence[Array]) -> list[Array]:
        queue, batch = self._device.queue, inputs[0].shape[0]
        for x in inputs:
            self._await(x)
        if 0 < batch <= self.max_batch and not any(x.offset for x in inputs):
            targets = self._new_outputs(batch)
            self._enqueue(batch, self._connect(batch, [*(x.base_data for x in inputs), *targets]))
            outputs = [
                Array(queue, (batch, *y.shape[1:]), y.dtype.storage, data=target)
                for y, target in zip(self._outputs, targets, strict=True)
            ]
        else:
            outputs = [Array(queue, (batch, *y.shape[1:]), y.dtype.storage) for y in self._outputs]
            for start in range(0, batch, self.max_batch):
                chunk = slice(start, start + self.max_batch)
                parts = self._run_arrays([x[chunk].copy(queue) for x in inputs])
                for output, part in zip(outputs, parts, strict=True):
                    output[chunk] = part
        queue.finish()
        return outputs

    def _enqueue(self, batch: int, commands: Sequence[Command]) -> None:
        if self._device.is_gpu or batch in self._batches_run:
            enqueue(self._device, commands)
            return
        # PoCL leaves most of its compiling until a kernel first runs.
        for command in announced(commands, f"Compiling kernels for {self._device}"):
            enqueue(self._device, [command])
            self._device.queue.finish()
        self._batches_run.add(batch)

    def _await(self, x: Array) -> None:
        """Checks that kernels can read `x`, and waits for whatever another queue is still doing to it."""
        if x.context != self._device.context:
            raise Error("The array belongs to another OpenCL context. Load the model with device=array.queue.")
        if not x.flags.c_contiguous:
            raise Error("An array on the device must be contiguous, in C order. Copy it into one that is.")
        if x.queue != self._device.queue:
            x.finish()
            if x.queue:
                x.queue.finish()

    def _new_outputs(self, batch: int) -> list[Any]:
        return [self._pool.allocate(batch * y.nbytes) for y in self._outputs]

    def _connect(self, batch: int, buffers: Sequence[Any]) -> Sequence[Command]:
        """The commands for a batch, pointed at `buffers`: the inputs, then the outputs."""
        schedule = self._schedules.get(batch) or self._schedule(batch)
        for kernel, argument, port in schedule.ports:
            kernel.set_arg(argument, buffers[port])
        return schedule.commands

    def _plan_memory(self) -> None:
        """For one image. A batch multiplies every offset, which keeps buffers apart and aligned."""
        touched = [_touched(launcher) for launchers in self._launchers for launcher in launchers]
        sizes = {memory: memory.nbytes for memories in touched for memory in memories}
        inner = {memory: size for memory, size in sizes.items() if memory not in self._ports}
        self._layout = plan_arena(inner, touched, ALIGNMENT)
        device = self._device
        if self._layout.size > device.max_buffer:
            needed = f"{self._layout.size:,} bytes of working memory in one buffer"
            raise Error(f"The model needs {needed}, and {device} allows {device.max_buffer:,}. Use a smaller size.")
        largest = max(sizes.values())
        fitting = min(device.max_buffer // max(self._layout.size, largest), MAX_INDEX // largest)
        is_large = device.is_gpu and device.units >= LARGE_GPU_UNITS
        self.max_batch = max(1, min(fitting, MAX_BATCH if is_large else SMALL_DEVICE_BATCH))

    def _schedule(self, batch: int) -> Schedule:
        if not self._arena or self._arena.size < batch * self._layout.size:
            self._schedules, self._arena = {}, None  # frees the old arena first
            self._arena = self._device.allocate(batch * self._layout.size)

        locate = partial(self._locate, batch)
        steps, working = [], []
        for step, launchers in enumerate(self._launchers):
            for launcher in launchers:
                if any(launcher(batch)):
                    steps.append(step)
                    working.append(launcher)
        with self._tuner.progress(working, f"batch {batch}") as launchers_in_turn:
            commands = [bind_first(self._device, self._tuner.rank(x, batch), locate) for x in launchers_in_turn]
        ports = [
            (command.kernel, argument, self._ports[place])
            for command in commands
            for argument, place in enumerate(command.launch.places.values())
            if isinstance(place, Memory) and place in self._ports
        ]
        return self._schedules.setdefault(batch, Schedule(commands, steps, ports))

    def _locate(self, batch: int, memory: Memory) -> tuple[cl.Buffer | None, int]:
        return (None, 0) if memory in self._ports else (self._arena, batch * self._layout.offsets[memory])


def _touched(launcher: Launcher) -> list[Memory]:
    """At any batch size: a launcher may work one way on few images and another on many."""
    launches = [launch for batch in (1, MAX_BATCH) for launch in islice(launcher(batch), 1)]
    return [place for launch in launches for place in launch.places.values() if isinstance(place, Memory)]


def _step(fused: FusedLayer, method: Method, joined_up_to: int | None) -> Step:
    details = [method.detail] if method.detail else []
    if joined_up_to:
        details.append(f"inside the next layer up to batch {joined_up_to}")
    if fused.node.dtype in (DType.F16, DType.BF16) and fused.node.multiplies:
        details.append(f"stored as {fused.node.dtype}, computed in f32")
    return Step(fused.group.nodes, method.name, ", ".join(details))
