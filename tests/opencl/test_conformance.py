import pytest

import zoo.testing

test_quick_cases = zoo.testing.conformance("opencl", quick=True, complete=True)
test_conformance = pytest.mark.slow(zoo.testing.conformance("opencl", complete=True))

SMALL_GPU = {"is_gpu": True, "units": 16, "max_group": 64, "local_bytes": 16384, "max_sums": 16}


def assert_claimed(match):
    (case,) = zoo.testing.cases(match)[:1]
    outcome = zoo.testing.check_case("opencl", case, nonfinite=False)
    assert outcome.status == "claimed", str(outcome)


@pytest.mark.parametrize(
    "match",
    [
        "conv-7x6x18-outputs21-size3-stride2-padding1-f16",
        "grouped-5x6x32-outputs32-size3-padding1-groups8-bf16",
        "depthwise-8x9x32-outputs32-groups32-size3-stride2-padding0x1-f32",
        "block-inverted-residual-7x6x8-size3-stride1-u8",
        "softmax-5x37-f32",
    ],
)
def test_kernels_built_for_a_small_gpu(pretend, match):
    pretend(**SMALL_GPU)
    assert_claimed(match)


@pytest.mark.slow
@pytest.mark.parametrize("case", zoo.testing.cases(dtypes="f32", quick=True), ids=lambda case: case.id)
def test_quick_cases_with_a_large_gpus_kernels(pretend, case):
    pretend(is_gpu=True, units=132, local_bytes=32768, max_sums=64)
    outcome = zoo.testing.check_case("opencl", case)
    assert outcome.status == "claimed", str(outcome)


def test_quick_cases_in_work_groups_of_one(pretend):
    pretend(max_group=1, local_bytes=16384)
    report = zoo.testing.check_backend("opencl", dtypes="f32", quick=True, nonfinite=False)
    assert report.counts["claimed"] == len(report.outcomes), str(report)
