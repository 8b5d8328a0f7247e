"""Selects cases, and runs them for a report or under pytest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from zoo.catalogue import plugins
from zoo.errors import Error
from zoo.graph import DType
from zoo.quantization.conversion import number_type
from zoo.testing.case import DTYPES, Case
from zoo.testing.catalogue import filters, networks, numbers, operators, transformers
from zoo.testing.checking import check_case
from zoo.testing.report import Report

FAMILIES: Mapping[str, Callable[[], Iterable[Case]]] = {
    "pointwise": filters.pointwise,
    "conv": filters.dense_windows,
    "grouped": filters.grouped,
    "depthwise": filters.depthwise,
    "method": filters.methods,
    "deconv": filters.transposed,
    "matmul": filters.matrices,
    "pool": operators.pools,
    "reduce": operators.reductions,
    "unary": operators.unary,
    "binary": operators.binary_functions,
    "softmax": operators.softmaxes,
    "norm": transformers.norms,
    "attention": transformers.attentions,
    "product": transformers.products,
    "resize": operators.resizes,
    "copy": operators.copies,
    "convert": numbers.conversions,
    "extreme": numbers.extremes,
    "sum": numbers.long_sums,
    "fusion": networks.fusions,
    "block": networks.blocks,
    "model": networks.models,
}

Names = str | Iterable[str] | None


def cases(match: str | None = None, *, families: Names = None, dtypes: Names = None, quick: bool = False) -> list[Case]:
    """Those whose id holds `match` (* is a wildcard), of these `FAMILIES` and number types. None means all.

    `quick` keeps a few that between them reach every kind of kernel, for emulators and slow boards.
    """
    chosen = _listed(families) or list(FAMILIES)
    if unknown := [family for family in chosen if family not in FAMILIES]:
        raise Error(f"There is no family {unknown[0]!r}. Choose from: {', '.join(FAMILIES)}.")
    types = dict.fromkeys(map(number_type, _listed(dtypes) or DTYPES))
    every = (case for dtype in types for family in chosen for case in _typed(family, dtype))
    return [case for case in every if (case.quick or not quick) and fnmatchcase(case.id, f"*{match or ''}*")]


def check_backend(
    backend: str,
    match: str | None = None,
    *,
    families: Names = None,
    dtypes: Names = None,
    quick: bool = False,
    nonfinite: bool = True,
    options: Mapping[str, Any] | None = None,
    progress: Callable[[Sequence[Case]], Iterable[Case]] = iter,
) -> Report:
    """Runs `check_case` on `cases`, by default in each number type that the backend has. `progress` may be tqdm."""
    selected = _select(backend, match, families, dtypes, quick)
    outcomes = [check_case(backend, case, nonfinite=nonfinite, options=options) for case in progress(selected)]
    return Report(plugins.backend(backend).name, outcomes)


def conformance(
    backend: str,
    match: str | None = None,
    *,
    families: Names = None,
    dtypes: Names = None,
    quick: bool = False,
    nonfinite: bool = True,
    options: Mapping[str, Any] | None = None,
    complete: bool = False,
) -> Callable[[Case], None]:
    """`check_backend` as a pytest test for each case. A declined case is skipped or, if `complete`, fails."""
    import pytest

    @pytest.mark.parametrize("case", _select(backend, match, families, dtypes, quick), ids=lambda case: case.id)
    def test(case: Case) -> None:
        outcome = check_case(backend, case, nonfinite=nonfinite, options=options)
        if outcome.problems or (complete and outcome.reasons and not case.may_decline):
            pytest.fail(str(outcome), pytrace=False)
        if outcome.status == "declined":
            pytest.skip("; ".join(outcome.reasons))

    return test


def _select(backend: str, match: str | None, families: Names, dtypes: Names, quick: bool) -> list[Case]:
    declared = [dtype for dtype in DTYPES if dtype in plugins.backend(backend).dtypes]
    if selected := cases(match, families=families, dtypes=_listed(dtypes) or declared, quick=quick):
        return selected
    raise Error("No case fits that selection. zoo.testing.cases() lists them all.")


def _typed(family: str, dtype: DType) -> Iterator[Case]:
    for index, case in enumerate(FAMILIES[family]()):
        if dtype in case.dtypes:
            yield replace(case, family=family, dtype=dtype)
            if dtype == DType.U8 and case.typing != "built" and (case.quick or index % 3 == 0):
                yield replace(case, family=family, dtype=dtype, per_tensor=True)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
