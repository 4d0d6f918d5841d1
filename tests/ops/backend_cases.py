"""The node and simple cases of onnx's backend suite, from the installed package."""

import os
import pickle
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper


class Case(NamedTuple):
    serialized: bytes
    data_sets: list  # of (inputs, outputs)
    rtol: float
    atol: float

    def load(self):
        """The model, and each set of feeds with its expected results."""
        model = onnx.load_from_string(self.serialized)
        names = [value.name for value in model.graph.input]
        return model, [(dict(zip(names, inputs)), outputs) for inputs, outputs in self.data_sets]


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if value is None or isinstance(value, dict):
        return value
    if isinstance(value, list):
        return list(map(_plain, value))
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def _stored(folder, prefix, declared):
    values = []
    for path, value in zip(sorted(folder.glob(f"{prefix}_*.pb")), declared):
        if value.type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes())))
        else:
            values.append(numpy_helper.to_array(onnx.load_tensor(path)))
    return values


def _generate():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for case in load_model_tests(kind="node"):
            data_sets = [(_plain(list(inputs)), _plain(list(outputs))) for inputs, outputs in case.data_sets]
            yield case.name, Case(case.model.SerializeToString(), data_sets, case.rtol, case.atol)
    for case in load_model_tests(kind="simple"):
        model = onnx.load(Path(case.model_dir, "model.onnx"))
        data_sets = [
            (_stored(folder, "input", model.graph.input), _stored(folder, "output", model.graph.output))
            for folder in sorted(Path(case.model_dir).glob("test_data_set*"))
        ]
        yield case.name, Case(model.SerializeToString(), data_sets, case.rtol, case.atol)


def backend_cases(cache: Path) -> dict[str, Case]:
    """onnx takes seconds to compute its cases, so they are kept in the folder `cache`."""
    path = cache / f"onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(dict(_generate())))
        draft.replace(path)
    return pickle.loads(path.read_bytes())
