"""What a backend may use, beside `zoo.graph`. The built-in ones use nothing else."""

from zoo.compiler.arena import Arena, plan_arena
from zoo.compiler.fusion import Group, fuse
from zoo.compiler.interface import API_VERSION, Backend, Executable, Settings, Step
from zoo.environment import home
from zoo.progress import progress_bar
from zoo.vision.taps import FRACTION_BITS, Resampler, Taps

__all__ = [
    "API_VERSION",
    "FRACTION_BITS",
    "Arena",
    "Backend",
    "Executable",
    "Group",
    "Resampler",
    "Settings",
    "Step",
    "Taps",
    "fuse",
    "home",
    "plan_arena",
    "progress_bar",
]
