"""What a network's output must be, whatever its task, before it is believed."""

import numpy as np

from zoo.errors import Error
from zoo.vision.recipe import NAMED, Recipe

_ROUNDING = 0.01  # how far a probability may stray past 0 or 1, as an 8-bit one does


def contradiction(recipe: Recipe, expected: str, found: str) -> Error:
    remedy = f"Change the recipe's output, or name the model's family with recipe=: {', '.join(NAMED)}."
    return Error(f"The recipe expects {recipe.output}, {expected}, but {found}. {remedy}")


def require_numbers(finite: bool | np.bool) -> None:
    if not finite:
        raise Error("The model's output holds NaN or infinity. Check its weights or, in f16, use dtype='bf16'.")


def as_scores(values: np.ndarray, recipe: Recipe, expected: str) -> np.ndarray:
    """`values`, which must lie from 0 to 1."""
    low, high = values.min(initial=0), values.max(initial=1)
    require_numbers(np.isfinite([low, high]).all())
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise contradiction(recipe, expected, f"a score would be {low if low < -_ROUNDING else high:.5g}")
    return values if (low, high) == (0, 1) else np.clip(values, 0, 1)
