"""Which methods can do a convolution or a matrix product, and which is likely to be fastest."""

from zoo.graph import ops
from zoo_opencl.direct import direct, suits_direct
from zoo_opencl.filters import Filter
from zoo_opencl.gemm import Gemm, suits_matrix_unit
from zoo_opencl.task import Method, Task
from zoo_opencl.winograd import patches, suits_winograd, winograd


def convolution_methods(task: Task) -> list[Method]:
    """The default comes first. A method hint that can be met leaves no other choice."""
    device, layer = task.device, Filter.of(task.node)
    mma = suits_matrix_unit(device, layer, task.x)
    # Depthwise layers have names of their own: for them, a product with one column is a GEMV.
    product_name, direct_name = "gemm", "direct"
    if task.node.is_depthwise:
        product_name = "gemv"
        direct_name = "optimized3x3" if layer.kernel == (3, 3) and task.node.method_hint != "gemv" else "gemv"

    epilogue = task.epilogue(layer.outputs % 4 == 0)
    detail = "matrix unit" if mma else ""
    methods = [Method(product_name, lambda: [Gemm(device, layer, task.x, task.results, epilogue, mma)], detail)]
    if suits_direct(layer) and not isinstance(task.node.op, ops.MatMul):
        method = Method(direct_name, lambda: direct(task, layer))
        if layer.is_depthwise:
            methods = [method]
        else:
            methods.insert(0 if _is_narrow(layer, mma) else 1, method)
    if suits_winograd(layer) and _patches_fit(task, layer):
        pays = not mma and min(layer.inputs, layer.outputs) >= 64 and layer.pixels >= 8 * patches(layer)
        methods.insert(0 if pays else len(methods), Method("winograd", lambda: winograd(task, layer), "F(4x4, 3x3)"))
    return [method for method in methods if method.name == task.node.method_hint][:1] or methods


def _is_narrow(layer: Filter, mma: bool) -> bool:
    """Too few channels to fill a tile."""
    return layer.inputs < 8 or (layer.op.groups > 1 and layer.outputs < (16 if mma else 64))


def _patches_fit(task: Task, layer: Filter) -> bool:
    """Transformed maps and weights are larger than those for which the layer was claimed."""
    maps, weights = patches(layer) * (layer.inputs + layer.outputs), layer.inputs * layer.outputs
    return 4 * 36 * max(2 * maps, weights) <= task.device.max_buffer
