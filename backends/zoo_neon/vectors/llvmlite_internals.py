"""Every use of what llvmlite does not document. `tests/neon/test_internals.py` fails if one of them changes."""

from llvmlite import binding, ir


class BFloatType(ir.Type):
    """LLVM's bfloat, which llvmlite has no class for."""

    def _to_string(self) -> str:
        return "bfloat"


def set_target_features(function: ir.Function, features: str) -> None:
    """llvmlite's own `add` accepts only the attributes that it knows."""
    set.add(function.attributes, f'"target-features"="{features}"')


def never_free(engine: binding.ExecutionEngine) -> None:
    """Keeps its machine code in memory even while the interpreter exits."""
    engine.close = lambda: None
