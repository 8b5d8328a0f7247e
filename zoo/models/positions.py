"""A transformer's learnt position embedding, resampled inside the graph so that one stored array serves any size."""

import math

import numpy as np

from zoo.graph import Tensor, apply, concat, constant, crop, ops, parameter, reshape, transpose


def position_embedding(name: str, grid: Tensor, trained: tuple[int, int], tokens: int) -> Tensor:
    """For `tokens` tokens and then the patches of the map `grid`. It was learnt on `trained` rows and columns."""
    _, rows, columns, channels = grid.shape
    stored = parameter(name, (1, tokens + math.prod(trained), channels), "shift")
    if (rows, columns) == trained:
        return stored
    patches = reshape(crop(stored, slice(tokens, None), axis=1), (*trained, channels))
    planes = transpose(patches, (0, 3, 1, 2))
    planes = _resample_last_axis(planes, columns)
    planes = _resample_last_axis(transpose(planes, (0, 1, 3, 2)), rows)
    patches = reshape(transpose(planes, (0, 3, 2, 1)), (-1, channels))
    return concat([crop(stored, slice(tokens), axis=1), patches], axis=1) if tokens else patches


def _resample_last_axis(x: Tensor, length: int) -> Tensor:
    """timm's antialiased bicubic filter is Pillow's, and what that makes of an identity matrix is its weights."""
    from PIL import Image

    identity = Image.fromarray(np.eye(x.shape[-1], dtype=np.float32))
    weights = np.asarray(identity.resize((identity.width, length), Image.Resampling.BICUBIC))
    return apply(ops.MatMul(), x, constant(weights), constant(np.zeros(length)))
