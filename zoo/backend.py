"""What a backend may use, beside `zoo.graph`. The built-in ones use nothing else."""

from zoo.compiler.arena import Arena, plan_arena
from zoo.compiler.fusion import Group, fuse
from zoo.compiler.interface import API_VERSION, Backend, Executable, Settings, Step
from zoo.environment import home

__all__ = ["API_VERSION", "Arena", "Backend", "Executable", "Group", "Settings", "Step", "fuse", "home", "plan_arena"]
