"""Launches with their kernels built and their arguments set, ready to be queued again and again."""

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_size_t, c_void_p
from typing import NamedTuple

import pyopencl as cl

from zoo import Error
from zoo_opencl.device import Device
from zoo_opencl.launch import Launch, Memory
from zoo_opencl.loader import ENQUEUE_WITHOUT_EVENT

Locate = Callable[[Memory], tuple[cl.Buffer | None, int]]  # the buffer, if it is known yet, and the first byte in it


class Command(NamedTuple):
    launch: Launch
    kernel: cl.Kernel
    arguments: tuple[object, ...]  # of clEnqueueNDRangeKernel, for the device's own queue


def bind(device: Device, launch: Launch, locate: Locate) -> Command | None:
    """None if the kernel, once built, proves too large for the device."""
    if not (kernel := device.kernel(launch.source(device), launch.kernel, launch.group, launch.registers)):
        return None
    starts = {}
    for index, (name, place) in enumerate(launch.places.items()):
        buffer, starts[name] = locate(place) if isinstance(place, Memory) else (place, 0)
        kernel.set_arg(index, buffer)
    kernel.set_arg(len(launch.places), launch.arguments(device, starts))
    handles = c_void_p(device.queue.int_ptr), c_void_p(kernel.int_ptr)
    items, group = ((c_size_t * 1)(*size) for size in launch.grid)
    return Command(launch, kernel, (*handles, 1, None, items, group, 0, None, None))


def bind_first(device: Device, candidates: Iterable[Launch], locate: Locate) -> Command:
    for launch in candidates:
        if command := bind(device, launch, locate):
            return command
    raise Error(f"{device} has too little local memory for this model's kernels. Choose another device.")


def enqueue(device: Device, commands: Iterable[Command]) -> None:
    for launch, kernel, arguments in commands:
        if not ENQUEUE_WITHOUT_EVENT or ENQUEUE_WITHOUT_EVENT(*arguments):  # if that failed, pyopencl will say why
            cl.enqueue_nd_range_kernel(device.queue, kernel, *launch.grid)


def measure(device: Device, commands: Sequence[Command]) -> list[float]:
    """Runs them in order, and gives the seconds that each spent on the device."""
    device.queue.finish()
    events = [cl.enqueue_nd_range_kernel(device.timing_queue, kernel, *launch.grid) for launch, kernel, _ in commands]
    device.timing_queue.finish()
    return [(event.profile.end - event.profile.start) * 1e-9 for event in events]
