import pytest

from zoo.testing import cases, check_case


def _marked(case):
    return pytest.param(case, id=case.id, marks=[] if case.quick else [pytest.mark.slow])


@pytest.mark.parametrize("case", [_marked(case) for case in cases()])
def test_conformance(case):
    outcome = check_case("neon", case)
    assert outcome.status == "claimed" or (case.may_decline and not outcome.problems), str(outcome)
