"""How TFLite's operators become zoo's. Both hold maps as NHWC. Each converter works out its result's shape itself."""

from collections.abc import Callable

from zoo_tflite.layer import Layer
from zoo_tflite.operators import elementwise, products, reducing, shaping, windows
from zoo_tflite.values import Value

CONVERTERS: dict[str, Callable[[Layer], Value | list[Value]]] = {
    **elementwise.CONVERTERS,
    **products.CONVERTERS,
    **reducing.CONVERTERS,
    **shaping.CONVERTERS,
    **windows.CONVERTERS,
}
