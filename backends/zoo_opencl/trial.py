"""Runs rival ways to do the same work on the same made-up input, and times those that agree with the first."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyopencl as cl

from zoo.graph import DType, TensorType, decode
from zoo_opencl.commands import Command, bind, enqueue, measure
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import Operand
from zoo_opencl.launch import Launch, Memory

REPEATS = 5
# Bits of an f16. With the exponent of 1.0, random words are numbers of size under 2 as f32, f16 and bf16 alike.
SIGN_AND_FRACTION, HALF_ONE = 0x83FF, 0x3C00
# How far one method's result may be from another's, as a share of its length.
TOLERANCES = {DType.F32: 1e-4, DType.F16: 2e-3, DType.BF16: 2e-2, DType.U8: 0}


class Trial:
    """Rivals must give the same bytes. Those that round differently pass `result`, and need only come close."""

    def __init__(self, device: Device, batch: int, result: Operand | None = None) -> None:
        self.device, self.batch, self.result = device, batch, result
        self._buffers: dict[Memory, cl.Buffer] = {}
        self._y: Memory | None = None
        self._expected: np.ndarray | None = None

    def time(self, launchers: Sequence[Iterable[Launch]]) -> float:
        """Seconds for the first launch of each that can run; infinity if one has none, or the answer is wrong."""
        try:
            *earlier, last = launchers
            launchers = [*earlier, map(self._writing_apart, last)]
            commands = [command for command in map(self._first_that_fits, launchers) if command]
            if len(commands) < len(launchers):
                return math.inf
            y = commands[-1].launch.places["y"]
            assert isinstance(y, Memory)
            answer = np.full(self.batch * y.nbytes, 0xFF, np.uint8)  # NaN, where a float is left unwritten
            cl.enqueue_copy(self.device.queue, self._buffers[y], answer)
            enqueue(self.device, commands)
            cl.enqueue_copy(self.device.queue, answer, self._buffers[y])
        except cl.RuntimeError:  # a driver may fail to build or start a large tile
            return math.inf
        if not self._agrees(answer):
            return math.inf
        return float(np.median(np.reshape(measure(self.device, commands * REPEATS), (REPEATS, -1)).sum(axis=1)))

    def _writing_apart(self, launch: Launch) -> Launch:
        """The result may lie among the channels of the same memory as an input, which must keep its values."""
        y = launch.places["y"]
        assert isinstance(y, Memory)
        self._y = self._y or Memory(y.nbytes)
        return replace(launch, places={**launch.places, "y": self._y})

    def _first_that_fits(self, launches: Iterable[Launch]) -> Command | None:
        return next(filter(None, (bind(self.device, launch, self._locate) for launch in launches)), None)

    def _locate(self, memory: Memory) -> tuple[cl.Buffer, int]:
        if memory not in self._buffers:
            words = np.random.default_rng(len(self._buffers)).integers(2**16, size=10007, dtype=np.uint16)
            values = np.resize(words & SIGN_AND_FRACTION | HALF_ONE, (self.batch * memory.nbytes + 1) // 2)
            self._buffers[memory] = self.device.allocate(values.nbytes)
            cl.enqueue_copy(self.device.queue, self._buffers[memory], values)
        return self._buffers[memory], 0

    def _agrees(self, answer: np.ndarray) -> bool:
        if self._expected is None:
            self._expected = answer
        if np.array_equal(answer, self._expected):
            return True
        if not self.result:
            return False
        type = TensorType(()) if self.result.stored == DType.F32 else self.result.type
        ours, expected = (decode(x.view(type.dtype.storage), type).astype(float) for x in (answer, self._expected))
        written = ~np.isnan(expected)  # which leaves out the other channels of that memory
        ours, expected = ours[written], expected[written]
        with np.errstate(invalid="ignore"):
            return np.linalg.norm(ours - expected) <= TOLERANCES[self.result.type.dtype] * np.linalg.norm(expected)
