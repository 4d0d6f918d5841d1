import pickle
import subprocess
import sys
import weakref

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.formats import samples
from tests.formats.samples import refusal
from whynx.formats import Weight, load_model, save_model, tensor_array, to_proto

NUMERIC = [kind for kind in ir.DataType if kind.name not in ("UNDEFINED", "STRING")]


def holding(*tensors, sparse=()):
    graph = helper.make_graph([], "weights", [], [], tensors, sparse_initializer=sparse)
    return helper.make_model(graph).SerializeToString()


def weight_of(source, name="w"):
    return load_model(source).model.graph.initializers[name].const_value


@pytest.mark.parametrize("kind", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (20001,)], ids=str)
@pytest.mark.parametrize("raw", [True, False])
def test_every_type_reads_as_it_was_written(kind, shape, raw):
    array = np.random.default_rng(0).integers(0, 2, shape).astype(np.float32)
    array = np.asarray(array + (kind == ir.DataType.FLOAT8E8M0)).astype(kind.numpy())
    tensor = (
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", kind, shape, array.ravel())
    )
    weight = weight_of(holding(tensor))
    found = weight.numpy()
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, shape, array.tobytes())
    assert not found.flags.writeable
    assert not found.size or found.ctypes.data % 64 == 0
    assert numpy_helper.to_array(ir.to_proto(weight)).tobytes() == array.tobytes()


def test_strings_are_str_and_keep_every_byte():
    items = ["é".encode(), b"ends\0", b"\xff"]
    tensor = TensorProto(name="w", data_type=TensorProto.STRING, dims=[3], string_data=items)
    weight = weight_of(holding(tensor))
    assert weight.numpy().tolist()[:2] == ["é", "ends\0"]
    assert tensor_array(ir.from_proto(tensor)).tolist() == weight.numpy().tolist()
    assert ir.to_proto(pickle.loads(pickle.dumps(weight))).string_data == items


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_become_dense(indices):
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    assert weight_of(holding(sparse=[sparse])).numpy().tolist() == [[0, 7, 0], [0, 0, 8]]
    sparse.dims[:] = [2, 2]
    assert refusal(holding(sparse=[sparse])).code.id == "W0405"
    sparse.dims[:] = [2**20, 2**20]
    assert refusal(holding(sparse=[sparse])).code.id == "W0411"


@pytest.mark.parametrize("data", [{"raw_data": bytes(8)}, {"raw_data": bytes(8000)}, {"float_data": [1]}, {}])
def test_a_tensor_that_declares_more_than_it_holds_is_refused(data):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2**25, 2**25], **data)
    assert refusal(holding(tensor)).facts["tensor"] == "w"


def test_a_released_weight_drops_its_array_and_still_reads():
    array = np.arange(4.0)
    weight, gone = Weight(array), weakref.ref(array)
    del array
    weight.release(lambda: np.arange(4.0))
    assert gone() is None
    assert weight.numpy().tolist() == [0, 1, 2, 3]


def test_weights_do_not_change_with_the_callers_bytes():
    content = bytearray(samples.model().SerializeToString())
    weight = weight_of(content, "weight")
    content[:] = bytes(len(content))
    np.testing.assert_array_equal(weight.numpy(), samples.WEIGHT)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_about_the_files_size(tmp_path):
    (tmp_path / "m").write_bytes(holding(numpy_helper.from_array(np.ones(64 << 20, np.uint8), "w")))
    script = """if True:
        import re, sys
        from whynx.formats import load_model
        kilobytes = lambda key: int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = kilobytes("VmRSS")
        load_model(sys.argv[1])
        print(kilobytes("VmHWM") - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m"])) < 80 << 10


@pytest.mark.slow
def test_a_model_over_two_gigabytes_is_saved_and_loaded(tmp_path):
    model = load_model(samples.model()).model
    table = np.zeros((1 << 31) + 8, np.uint8)
    table[-1] = 7
    model.graph.register_initializer(ir.Value(name="w", const_value=Weight(table, "w")))
    save_model(model, tmp_path / "big.onnx")
    assert weight_of(tmp_path / "big.onnx").numpy()[-1] == 7


def test_saving_with_external_data_leaves_the_model_as_it_was(tmp_path):
    model = load_model(samples.model()).model
    before = to_proto(model)
    save_model(model, tmp_path / "m.onnx", external_data=True)
    assert to_proto(model) == before
    assert (tmp_path / "m.onnx.data").read_bytes() == samples.WEIGHT.tobytes()
    np.testing.assert_array_equal(
        numpy_helper.to_array(onnx.load(tmp_path / "m.onnx").graph.initializer[1]), samples.WEIGHT
    )
