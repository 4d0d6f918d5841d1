import numpy as np
import pytest

from tests.support.graphs import interpret, one_node, parse
from tests.support.operators import ML, fault_of, floats, normal, run_node
from tests.support.oracles import check_model, check_node
from whynx.diagnostics.faults import BadValue, OutOfRange

WORDS = np.array([["b", "?"], ["a", "b"]], object)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_numeric_features_match_onnxruntime(rng, dtype):
    x = np.array([[0, 0, 0], [-3, 1, 2], [-1, -2, -4]], dtype)
    for norm in ("MAX", "L1", "L2"):
        check_node("Normalizer", x, norm=norm, **ML)
    check_node("Scaler", x, offset=[1.0, 2.0, 3.0], scale=[0.5, 1.0, 2.0], **ML)
    check_node("FeatureVectorizer", x, x[:, :1], inputdimensions=[2, 2], **ML)
    check_node("OneHotEncoder", x, cats_int64s=[2, 0, -1], **ML)
    for data in (x, x[1]):
        check_node("ArrayFeatureExtractor", data, np.array([[2], [0]]), **ML)


def test_imputer_and_binarizer_match_onnxruntime():
    x = floats([np.nan, 1], [3, np.nan])
    (full,) = check_node("Imputer", x, imputed_value_floats=[7.0, 8.0], replaced_value_float=np.nan, **ML)
    check_node("Imputer", np.array([[0, 1]]), imputed_value_int64s=[7], **ML)
    check_node("Binarizer", full, threshold=3.0, **ML)


def test_encoders_match_onnxruntime():
    pairs = {"cats_strings": ["a", "b"], "cats_int64s": [4, 2]}
    check_node("CategoryMapper", WORDS, **pairs, **ML)
    check_node("CategoryMapper", np.array([2, 3]), **pairs, **ML)
    check_node("LabelEncoder", WORDS, classes_strings=["a", "b"], domain="ai.onnx.ml", opset=1)
    check_node("LabelEncoder", WORDS, keys_strings=["a", "b"], values_floats=[0.5, 1.5], **ML)
    check_node("OneHotEncoder", WORDS, cats_strings=["a", "b"], **ML)


def test_nan_is_a_key_and_the_last_of_equal_keys_counts():
    table = {
        "keys_floats": [1.0, np.nan, 1.0],
        "values_int64s": [1, 2, 3],
        "domain": "ai.onnx.ml",
        "opset": 4,
    }
    assert run_node("LabelEncoder", floats(np.nan, 1, 0, np.inf), **table)[0].tolist() == [2, 3, -1, -1]


def test_unknown_category_names_its_cell_and_the_known_ones():
    fault = fault_of(BadValue, "OneHotEncoder", WORDS, cats_strings=["a", "b"], zeros=0, **ML)
    assert (
        fault.operand is WORDS
        and np.argwhere(fault.where).tolist() == [[0, 1]]
        and fault.allowed == ("a", "b")
    )


def test_column_past_the_table_is_named(rng):
    assert fault_of(OutOfRange, "ArrayFeatureExtractor", normal(rng, 2, 3), [0, 3], **ML).high == 2


def test_zip_map_gives_a_dictionary_for_each_row():
    model, feeds = one_node("ZipMap", floats([0.25, 0.75], [1, 0]), classlabels_strings=["a", "b"], **ML)
    assert interpret(model, feeds) == [[{"a": 0.25, "b": 0.75}, {"a": 1, "b": 0}]]


@pytest.mark.parametrize(
    "node",
    ["DictVectorizer<int64_vocabulary = [3, 9, 0]>", "CastMap", 'CastMap<map_form = "SPARSE", max_map = 5>'],
)
def test_maps_become_rows_as_in_onnxruntime(node):
    model = parse(f"g (map(int64, float) x) => (float[1, N] y) {{ y = ai.onnx.ml.{node}(x) }}")
    check_model(model, {"x": {3: 1.5, 0: 2.5, 1: 4.0}})
