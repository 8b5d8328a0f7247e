"""One run of one kernel, as data, and the source text that it needs."""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import chain

import pyopencl as cl

from zoo.backend import round_up
from zoo.graph import DType
from zoo_opencl.device import Device
from zoo_opencl.operators import FUNCTIONS

COMMON_FILES = ("common", "ptx", "numbers")
# The files that follow those in each kernel's program.
FILES = {
    "attention": ("epilogue", "merging", "blocks", "attention"),
    "batch_matmul": ("epilogue", "merging", "blocks", "batch_matmul"),
    "direct": ("epilogue", "sums", "direct"),
    "elementwise": ("epilogue", "elementwise"),
    "gemm": ("epilogue", "sums", "tile", "gather", "gemm"),
    "normalization": ("epilogue", "merging", "normalization"),
    "pool": ("epilogue", "merging", "pool"),
    "reduce": ("epilogue", "merging", "reduce"),
    "resample": ("merging", "resample"),
    "softmax": ("merging", "softmax"),
    "winograd_input": ("winograd", "winograd_input"),
    "winograd_output": ("epilogue", "winograd", "winograd_output"),
}
# The traits that follow the input's size. A model of open size passes them, so that its sizes share programs.
SIZE_TRAITS = frozenset({
    "height", "width", "out_height", "out_width", "top", "left", "counted_top", "counted_bottom", "counted_left",
    "counted_right", "whole_rows", "length", "inner", "x_first", "y_first", "row_count", "column_count",
    "depth_count", "bias_pitch", "steps", "run_steps", "words", "channels_at",
})  # fmt: skip
_WORDS = dict.fromkeys(["none", *DType, *chain(*FUNCTIONS.values())])  # kernels know each as an enum
_CODES = {word: code for code, word in enumerate(_WORDS)}


@dataclass(frozen=True, eq=False)
class Memory:
    """Room for each image of a batch. Where it lies is settled later."""

    nbytes: int


Place = Memory | cl.Buffer | None


@dataclass(frozen=True)
class Values:
    """What a kernel is told. It knows each value by its name in capitals, whichever kind it is."""

    fixed: Mapping[str, int] = field(default_factory=dict)  # always built into the program
    traits: Mapping[str, int | str] = field(default_factory=dict)  # built in on a GPU, to save branches and divisions
    passed: Mapping[str, int | float] = field(default_factory=dict)  # what changes with the batch or the weights

    def __or__(self, other: "Values") -> "Values":
        return Values({**self.fixed, **other.fixed}, {**self.traits, **other.traits}, {**self.passed, **other.passed})


@dataclass(frozen=True)
class Launch:
    kernel: str
    places: Mapping[str, Place]  # the kernel's buffers, in order. Each NAME gets a NAME_START, in units of 16 bytes.
    values: Values
    items: int
    group: int
    registers: int = 0  # for each item. Unless told, NVIDIA's compiler saves them by waiting for one load at a time.
    label: str = ""  # tells it from the other candidates for the same work

    @property
    def grid(self) -> tuple[tuple[int], tuple[int]]:
        return (round_up(self.items, self.group),), (self.group,)

    def source(self, device: Device) -> str:
        built_in, passed = self._split(device, {})
        fields = (f"{'float' if isinstance(value, float) else 'int'} {name}_;" for name, value in passed.items())
        unroll = '_Pragma("unroll")' if device.is_gpu else ""
        return "\n".join(
            [
                f"enum {{ {', '.join(map(str.upper, _CODES))} }};",
                f"typedef struct {{ {' '.join(fields)} }} Layer;",
                *(f"#define {name.upper()} layer.{name}_" for name in passed),
                *(f"#define {name.upper()} {value}" for name, value in built_in.items()),
                f"#define PTX {int(device.has_ptx)}",
                f"#define UNROLL {unroll}",
                *map(_kernel_text, (*COMMON_FILES, *FILES[self.kernel])),
            ]
        )

    def arguments(self, device: Device, starts: Mapping[str, int]) -> bytes:
        """The kernel's last argument, given the byte at which each of `places` starts in its buffer."""
        passed = self._split(device, starts)[1].values()
        return struct.pack("".join("f" if isinstance(value, float) else "i" for value in passed), *passed)

    def _split(self, device: Device, starts: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int | float]]:
        traits = {name: _CODES[v] if isinstance(v, str) else int(v) for name, v in self.values.traits.items()}
        built_in = {name: int(value) for name, value in self.values.fixed.items()}
        passed = {f"{name}_start": starts.get(name, 0) // 16 for name in self.places} | dict(self.values.passed)
        for name, value in traits.items():
            if device.is_gpu and not (device.any_size and name in SIZE_TRAITS):
                built_in[name] = value
            else:
                passed[name] = value
        return built_in, passed


# Gives the candidates for one launch at a batch size, the likeliest to be fastest first. All give the same bits.
# There are none where another launcher does this one's work too.
Launcher = Callable[[int], Iterable[Launch]]


def flat(
    device: Device,
    kernel: str,
    places: Mapping[str, Place],
    values: Values,
    items: int,
    registers: int = 0,
    label: str = "",
) -> Iterator[Launch]:
    """A kernel whose items do not cooperate, in each size of work group that is worth a try."""
    values |= Values(passed={"items": items})
    fills = device.is_gpu and items >= 2 * 128 * device.units  # otherwise small groups keep more of the device busy
    groups = (128, 64, 256, 32, 8, 1) if fills else (64, 32, 128, 256, 8, 1)
    for group in groups:
        if group <= device.max_group:
            yield Launch(kernel, places, values, items, group, registers, f"{label}groups of {group}")


@cache
def _kernel_text(name: str) -> str:
    return (files(__package__) / "kernels" / f"{name}.cl").read_text(encoding="utf-8")
