"""One OpenCL device: what it can do, and the programs built for it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyopencl as cl

from zoo import Error

_MAX_SUMS = {0x10DE: 64, 0x1002: 64, 0x8086: 32}  # NVIDIA, AMD and Intel. Mobile GPUs have fewer registers.


@dataclass(frozen=True, eq=False)
class Device:
    queue: cl.CommandQueue
    context: cl.Context  # held here, because Intel's runtime frees a context that only a queue refers to
    units: int
    max_group: int
    local_bytes: int
    max_buffer: int  # bytes, and few enough that kernels can count a buffer's values in an int
    is_gpu: bool  # a GPU gets kernels built for each kind of layer; a CPU's compiler is slow, so it gets few
    has_ptx: bool  # NVIDIA from Ampere on, whose matrix unit OpenCL reaches only through inline assembly
    max_sums: int  # how many a work item can keep in registers, with room for the rest
    any_size: bool = False  # whether sizes are kept out of programs, for a model whose input may have any
    process: int = field(default_factory=os.getpid)
    _programs: dict[tuple[str, tuple[str, ...]], cl.Program] = field(default_factory=dict)

    @classmethod
    def behind(cls, queue: cl.CommandQueue) -> "Device":
        handle = queue.device
        return cls(
            queue,
            queue.context,
            units=handle.max_compute_units,
            max_group=min(handle.max_work_group_size, handle.max_work_item_sizes[0], 256),
            local_bytes=handle.local_mem_size,
            max_buffer=min(handle.max_mem_alloc_size, 2**33 - 2**20),
            is_gpu=bool(handle.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR)),
            has_ptx="cl_nv_device_attribute_query" in handle.extensions and handle.compute_capability_major_nv >= 8,
            max_sums=_MAX_SUMS.get(handle.vendor_id, 16),
        )

    @cached_property
    def handle(self) -> cl.Device:
        return self.queue.device

    @cached_property
    def timing_queue(self) -> cl.CommandQueue:
        """A queue of its own, since keeping times slows every launch."""
        return cl.CommandQueue(self.context, self.handle, cl.command_queue_properties.PROFILING_ENABLE)

    def __str__(self) -> str:
        return f"{self.handle.name.strip()} ({self.handle.platform.name})"

    def upload(self, *arrays: np.ndarray) -> cl.Buffer:
        """One buffer with the arrays end to end, since each further buffer makes a launch cost more."""
        joined = np.concatenate([np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays])
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=joined)

    def allocate(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def kernel(self, source: str, name: str, group: int, registers: int) -> cl.Kernel | None:
        """A new instance of a kernel, or None if, once built, it cannot run in work groups of `group` items."""
        options = (*self._build_options, *([f"-cl-nv-maxrregcount={registers}"] if registers and self.has_ptx else []))
        if (source, options) not in self._programs:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # some drivers always chat
                self._programs[source, options] = cl.Program(self.context, source).build(list(options), [self.handle])
        kernel = cl.Kernel(self._programs[source, options], name)
        info = cl.kernel_work_group_info
        fits = (
            group <= kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.handle)
            and kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.handle) <= self.local_bytes
        )
        return kernel if fits else None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Surrounds all work on the device, and turns the driver's failures into ours."""
        refuse_after_fork(self.process)
        try:
            yield
        except cl.MemoryError as error:
            raise Error(f"{self} is out of memory ({error}). Use a smaller batch, or close other models.") from None
        except cl.Error as error:
            if "unknown target CPU" in str(error):
                remedy = "Install a newer PoCL from your system's packages, such as Debian's pocl-opencl-icd."
                raise Error(f"{self} is older than this processor, and cannot compile for it. {remedy}") from None
            raise Error(f"{self} failed ({error}). Update its driver, or choose another device.") from error

    @cached_property
    def _build_options(self) -> list[str]:
        config = self.handle.single_fp_config
        # On a CPU that a driver treats as generic, fma() is a slow library call.
        options = ["-cl-std=CL1.2", "-w", f"-DFUSED={int(self.is_gpu and bool(config & cl.device_fp_config.FMA))}"]
        if config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        return options


def refuse_after_fork(owner: int) -> None:
    """A driver's threads do not survive a fork, and a child that calls it waits for them for ever."""
    if os.getpid() != owner:
        raise Error(
            "OpenCL cannot be used in a process that was forked after it started. "
            "Start workers with multiprocessing's 'spawn' method, or load the model after the fork."
        )
