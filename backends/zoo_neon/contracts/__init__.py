"""What each kernel is told: a spec when it is compiled, and arguments, all 64-bit integers, when it runs.

A kernel computes a range of rows (pixels or tiles) by a range of columns (channels or panels). Pitches and strides are
in bytes. A load may run up to `SLACK` bytes past the data, into lanes that are never stored.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

SLACK = 640
LOCAL = 1 << 62  # added to an argument that is an offset in the running thread's own memory

Pointer = Any  # an `Address` in a plan, and a real address in the kernel


@dataclass(frozen=True)
class Spec:
    """Names one compiled kernel."""

    source: ClassVar[str]  # the function in `kernels` that makes it from the spec, as "module:function"


def flatten(arguments: tuple[Any, ...], into: list[int]) -> None:
    """Appends nested arguments in the order that a kernel reads them."""
    for argument in arguments:
        if isinstance(argument, tuple):
            flatten(argument, into)
        else:
            into.append(argument)
