"""The `reference` backend: plain NumPy, which defines what each operator means."""

import zoo
from zoo.backend import Backend, Executable
from zoo.graph import DType, Graph, Tensor


class Reference(Backend):
    name = "reference"
    api_version = 1
    dtypes = frozenset({DType.F32, DType.BF16, DType.F16, DType.U8, DType.I8, DType.I32})

    def describe(self) -> str:
        return "NumPy"

    def decline(self, node: Tensor) -> str | None:
        from zoo_reference.operators import is_defined  # every load registers this backend, and few use it

        return None if is_defined(node.op) else f"it has no operator {type(node.op).__name__}"

    def compile(self, region: Graph) -> Executable:
        from zoo_reference.interpreter import Interpreter

        return Interpreter(region)


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [Reference]
