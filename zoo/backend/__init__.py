"""What a backend may use, beside `zoo.graph`. The built-in ones use nothing else."""

from zoo.backend.arena import Arena, plan_arena
from zoo.backend.fusion import Group, fuse
from zoo.backend.integers import ceil_div, may_overflow_int32, round_up
from zoo.backend.interface import API_VERSION, Backend, Executable, Settings, Step
from zoo.backend.nesting import Nested, nest_channels, same_numbers
from zoo.backend.resampler import FRACTION_BITS, Resampler, Taps
from zoo.backend.views import View, row_major_strides, strided_copies
from zoo.backend.winograd import WINOGRAD_POINTS, Matrix, WinogradMatrices, winograd_matrices
from zoo.host import cache
from zoo.host.environment import home
from zoo.host.files import write_whole
from zoo.host.progress import announced, progress_bar

__all__ = [
    "API_VERSION",
    "FRACTION_BITS",
    "WINOGRAD_POINTS",
    "Arena",
    "Backend",
    "Executable",
    "Group",
    "Matrix",
    "Nested",
    "Resampler",
    "Settings",
    "Step",
    "Taps",
    "View",
    "WinogradMatrices",
    "announced",
    "cache",
    "ceil_div",
    "fuse",
    "home",
    "may_overflow_int32",
    "nest_channels",
    "plan_arena",
    "progress_bar",
    "round_up",
    "row_major_strides",
    "same_numbers",
    "strided_copies",
    "winograd_matrices",
    "write_whole",
]
