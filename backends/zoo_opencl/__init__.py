"""The `opencl` backend: any vendor's GPU, through pyopencl, which is imported only when the backend starts."""

from dataclasses import replace

import zoo
from zoo.backend import Backend, Executable, Settings
from zoo.graph import DType, Graph, Tensor
from zoo_opencl.operators import missing_kernel


class OpenCL(Backend):
    name = "opencl"
    api_version = 1
    aliases = ("cl",)
    dtypes = frozenset({DType.F32, DType.F16, DType.BF16, DType.U8})
    options = frozenset({"device", "enable_tuner", "tuner_mode", "tuner_file"})

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        try:
            import pyopencl  # noqa: F401
        except ImportError as error:
            raise zoo.Error(f"The opencl backend cannot import pyopencl ({error}). Run: pip install pyopencl") from None
        from zoo_opencl.choosing import choose_device
        from zoo_opencl.tuner import Tuner

        options = dict(settings.options)
        self.device = choose_device(options.pop("device", None))
        if settings.any_size:
            self.device = replace(self.device, any_size=True)
        self.tuner = Tuner(self.device, **options)

    def describe(self) -> str:
        return str(self.device)

    def diagnose(self) -> list[str]:
        from zoo_opencl.choosing import describe_devices

        return [*describe_devices(self.device), self.tuner.file.describe()]

    def decline(self, node: Tensor) -> str | None:
        if reason := missing_kernel(node):
            return reason
        # No kernel holds a value in more than four bytes, or counts values in more than 31 bits.
        largest = 4 * max(x.type.size for x in (node, *node.inputs))
        if largest > self.device.max_buffer:
            return f"it needs a buffer of {largest:,} bytes, and the device allows {self.device.max_buffer:,}"
        return None

    def compile(self, region: Graph) -> Executable:
        from zoo_opencl.executable import Region

        return Region(region, self.device, self.tuner)


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [OpenCL]
