"""The `neon` backend: numba kernels over explicit vectors, which become NEON on Arm, and AVX2 or AVX-512 on x86."""

from collections.abc import Sequence

import zoo
from zoo.backend import Backend, Executable
from zoo.graph import DType, Graph, Tensor


class Neon(Backend):
    name = "neon"
    api_version = 1
    dtypes = frozenset({DType.F32, DType.BF16, DType.F16, DType.U8})

    def describe(self) -> str:
        from zoo_neon.kernels import cpu

        threads = self.settings.threads
        return f"{cpu.VECTORS.name} on {cpu.NAME}, {threads} thread{'s' * (threads > 1)}"

    def diagnose(self) -> Sequence[str]:
        from zoo_neon.kernels.contracts import product_for
        from zoo_neon.native import cache_folder

        products = ", ".join(f"{dtype} by {product_for(dtype).instruction}" for dtype in sorted(self.dtypes))
        return [self.describe(), f"multiplies {products}", f"kernel cache: {cache_folder()}"]

    def decline(self, node: Tensor) -> str | None:
        return None

    def compile(self, region: Graph) -> Executable:
        from zoo_neon.executable import Region

        return Region(region, self.settings)


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [Neon]
