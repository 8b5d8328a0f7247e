"""The `reference` backend: plain NumPy, which defines what each operator means."""

import zoo
from zoo.backend import Backend, Executable
from zoo.graph import DType, Graph, Tensor
from zoo_reference.interpreter import Interpreter


class Reference(Backend):
    name = "reference"
    api_version = 1
    dtypes = frozenset(DType)

    def describe(self) -> str:
        return "NumPy"

    def decline(self, node: Tensor) -> str | None:
        return None

    def compile(self, region: Graph) -> Executable:
        return Interpreter(region)


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [Reference]
