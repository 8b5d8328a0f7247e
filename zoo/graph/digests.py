"""Short identities for contents. Users' job files depend on those of arrays, bytes and text, which must not change."""

import sys

import numpy as np
import xxhash


def digest_of(*parts: object) -> bytes:
    """Equal only for equal parts. A part is an array, bytes, or a plain value whose `repr` is complete."""
    total = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(f"array {part.dtype.str} {part.shape} ".encode())
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(f"{_in_full(part)} ".encode())
    return total.digest()


def _in_full(part: object) -> str:
    """NumPy would round and abridge an array that lies within `part`, such as an operator's field or an option."""
    text = repr(part)
    if "array(" not in text:
        return text
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(part)
