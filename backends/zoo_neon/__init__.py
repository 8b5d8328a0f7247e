"""The `neon` backend: numba kernels over explicit vectors, which become NEON on Arm, and AVX2 or AVX-512 on x86."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import zoo
from zoo.backend import Backend, Executable
from zoo.graph import Graph, Tensor
from zoo_neon.support import DTYPES, reason_to_decline

if TYPE_CHECKING:
    from zoo_neon.executable import Shared


class Neon(Backend):
    name = "neon"
    api_version = 1
    dtypes = DTYPES

    def describe(self) -> str:
        from zoo_neon import cpu

        threads = self.settings.threads
        return f"{cpu.VECTORS.name} on {cpu.NAME}, {threads} thread{'s' if threads > 1 else ''}"

    def diagnose(self) -> Sequence[str]:
        from zoo_neon import cpu, instructions
        from zoo_neon.runtime.native import cache_folder

        products = ", ".join(f"{dtype} by {instructions.available(dtype)[0].name}" for dtype in sorted(self.dtypes))
        amx = ", and by AMX where that is quicker" if cpu.AMX else ""
        return [self.describe(), f"multiplies {products}{amx}", f"kernel cache: {cache_folder()}"]

    def decline(self, node: Tensor) -> str | None:
        return reason_to_decline(node)

    def compile(self, region: Graph) -> Executable:
        from zoo_neon.executable import Region, Shared

        return Region(region, self.settings, self._shared if self.settings.any_size else Shared())

    @cached_property
    def _shared(self) -> "Shared":
        from zoo_neon.executable import Shared

        return Shared()


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [Neon]
