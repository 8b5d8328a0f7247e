"""What a backend may use, beside `zoo.graph`. The built-in ones use nothing else."""

from zoo.backend.arena import Arena, plan_arena
from zoo.backend.fusion import Group, fuse
from zoo.backend.interface import API_VERSION, Backend, Executable, Settings, Step
from zoo.backend.resampler import FRACTION_BITS, Resampler, Taps
from zoo.host.environment import home
from zoo.host.files import write_whole
from zoo.host.progress import announced, progress_bar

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
    "announced",
    "fuse",
    "home",
    "plan_arena",
    "progress_bar",
    "write_whole",
]
