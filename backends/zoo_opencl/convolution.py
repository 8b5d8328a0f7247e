"""Which methods can do a convolution or a matrix product, and which is likely to be fastest."""

from zoo.graph import ops
from zoo_opencl.conv_layer import ConvLayer
from zoo_opencl.direct import direct, suits_direct
from zoo_opencl.fused_layer import FusedLayer, Method
from zoo_opencl.gemm import Gemm, suits_matrix_unit
from zoo_opencl.winograd import patches, suits_winograd, winograd

WINOGRAD_CHANNELS = 64  # with fewer, the transforms cost more than the multiplies that they save
WINOGRAD_PIXELS = 8  # of a patch's 16 that must lie inside the map, on average


def convolution_methods(fused: FusedLayer) -> list[Method]:
    """The default comes first. A method hint that can be met leaves no other choice."""
    device, layer = fused.device, ConvLayer.of(fused.node)
    mma = suits_matrix_unit(device, layer, fused.x)
    # Depthwise layers have names of their own: for them, a product with one column is a GEMV.
    product_name, direct_name = "gemm", "direct"
    if fused.node.is_depthwise:
        product_name = "gemv"
        direct_name = "optimized3x3" if layer.kernel == (3, 3) and fused.node.method_hint != "gemv" else "gemv"

    epilogue = fused.epilogue(layer.outputs % 4 == 0)
    detail = "matrix unit" if mma else ""
    methods = [Method(product_name, lambda: [Gemm(device, layer, fused.x, fused.results, epilogue, mma)], detail)]
    if suits_direct(layer) and not isinstance(fused.node.op, ops.MatMul):
        method = Method(direct_name, lambda: direct(fused, layer))
        if layer.is_depthwise:
            methods = [method]
        else:
            methods.insert(0 if _is_narrow(layer, mma) else 1, method)
    if suits_winograd(layer) and _patches_fit(fused, layer):
        wide = min(layer.inputs, layer.outputs) >= WINOGRAD_CHANNELS
        pays = wide and not mma and layer.pixels >= WINOGRAD_PIXELS * patches(layer)
        methods.insert(0 if pays else len(methods), Method("winograd", lambda: winograd(fused, layer), "F(4x4, 3x3)"))
    return [method for method in methods if method.name == fused.node.method_hint][:1] or methods


def _is_narrow(layer: ConvLayer, mma: bool) -> bool:
    """Too few channels to fill a tile."""
    return layer.inputs < 8 or (layer.op.groups > 1 and layer.outputs < (16 if mma else 64))


def _patches_fit(fused: FusedLayer, layer: ConvLayer) -> bool:
    """Transformed maps and weights are larger than those for which the layer was claimed."""
    maps, weights = patches(layer) * (layer.inputs + layer.outputs), layer.inputs * layer.outputs
    return 4 * 36 * max(2 * maps, weights) <= fused.device.max_buffer
