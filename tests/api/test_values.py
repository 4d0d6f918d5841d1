"""OrtValue and IOBinding. A test that takes `ort` holds for onnxruntime too."""

import numpy as np
import onnx
import onnxruntime
import pytest

import whynx
from tests.api.models import SCALE


@pytest.fixture(params=[whynx, onnxruntime], ids=["whynx", "onnxruntime"])
def ort(request):
    return request.param


def test_a_value_describes_and_shares_its_array(ort):
    array = np.zeros((2, 3), np.float32)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == (
        "cpu",
        array.ctypes.data,
        24,
    )
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    value.update_inplace(np.ones((2, 3), np.float32))
    assert array.sum() == 6


def test_values_of_an_onnx_type(ort):
    half = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3F80]), onnx.TensorProto.BFLOAT16)
    assert half.data_type() == "tensor(bfloat16)"
    assert ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT64).numpy().dtype == np.int64


def test_dlpack_shares_memory_both_ways(ort):
    array = np.arange(3.0)
    for value in (ort.OrtValue.from_dlpack(array), ort.OrtValue.from_dlpack(array.__dlpack__())):
        assert np.from_dlpack(value).ctypes.data == array.ctypes.data


def test_run_with_ort_values(ort):
    x = ort.OrtValue.ortvalue_from_numpy(np.float32([[1, 1]]))
    assert ort.InferenceSession(SCALE).run_with_ort_values(None, {"x": x})[0].numpy().tolist() == [[2, 3]]


def test_bound_memory_is_read_and_written_at_each_run(ort):
    session = ort.InferenceSession(SCALE)
    x, y = np.float32([[1, 1]]), np.zeros((1, 2), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    x *= 2
    session.run_with_iobinding(binding)
    assert y.tolist() == binding.get_outputs()[0].numpy().tolist() == [[4, 6]]


def test_an_output_with_no_place_is_allocated(ort):
    session = ort.InferenceSession(SCALE)
    binding = ort.IOBinding(session)
    binding.bind_cpu_input("x", np.float32([[1, 1]]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [[2, 3]]


def test_a_place_that_does_not_fit_is_left_alone():
    session = whynx.InferenceSession(SCALE)
    binding, place = session.io_binding(), np.zeros((3, 2), np.float32)
    binding.bind_cpu_input("x", np.float32([[1, 1]]))
    binding.bind_ortvalue_output("y", whynx.OrtValue.ortvalue_from_numpy(place))
    with pytest.raises(
        whynx.InvalidArgument, match=r"is float32\[1, 2\], but it is bound to float32\[3, 2\]"
    ):
        session.run_with_iobinding(binding)
    assert not place.any()


def test_memory_of_a_gpu_is_refused():
    with pytest.raises(whynx.InvalidArgument, match="cuda"):
        whynx.InferenceSession(SCALE).io_binding().bind_input("x", "cuda", 0, np.float32, [1, 2], 4096)
