import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array, to_device

import zoo
from tests.tiny import classifier
from zoo_opencl.choosing import all_devices

IMAGES = np.random.default_rng(0).standard_normal((19, 16, 16, 3), np.float32)


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(cl.Context(all_devices()[:1]))


@pytest.fixture(scope="module")
def model(queue):
    return classifier("opencl", device=queue)


@pytest.mark.parametrize("part", [slice(0), slice(1), slice(3), slice(2, 5), slice(None)], ids=str)
def test_arrays_on_the_device_give_what_numpy_arrays_give(model, queue, part):
    result = model(to_device(queue, IMAGES)[part])
    assert isinstance(result, Array)
    np.testing.assert_array_equal(result.get(), model(IMAGES[part]))


def test_a_result_outlives_later_calls_and_the_model(queue):
    model = classifier("opencl", device=queue)
    expected, kept = model(IMAGES[:1]), model(to_device(queue, IMAGES[:1]))
    model(to_device(queue, IMAGES[1:2]))
    model.close()
    np.testing.assert_array_equal(kept.get(), expected)


def test_work_on_another_queue_is_awaited(model, queue):
    x = to_device(cl.CommandQueue(queue.context), IMAGES[:2], async_=True)
    np.testing.assert_array_equal(model(x).get(), model(IMAGES[:2]))


def test_an_array_that_kernels_cannot_read_is_refused(model, queue):
    with pytest.raises(zoo.Error, match=r"device=array\.queue"):
        model(to_device(cl.CommandQueue(cl.Context([queue.device])), IMAGES))
    with pytest.raises(zoo.Error, match="contiguous"):
        model(to_device(queue, IMAGES)[::2])
    with pytest.raises(zoo.Error, match="shape"):
        model(to_device(queue, IMAGES[:, :8].copy()))


def test_an_out_of_order_queue_is_refused(queue):
    unordered = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    with pytest.raises(zoo.Error, match="out of order"):
        classifier("opencl", device=unordered)


def test_each_step_is_timed(model):
    seconds = model.program.time_steps([IMAGES[:2]])
    assert [value > 0 for value in seconds] == [step.method != "view" for step in model.plan.steps]
