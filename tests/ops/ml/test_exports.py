"""Models as skl2onnx and onnxmltools write them."""

import importlib

import numpy as np
import pytest

from tests.support.graphs import interpret
from tests.support.oracles import assert_same, check_model

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

CLASSIFIERS = [
    ("linear_model.LogisticRegression", {}),
    ("linear_model.RidgeClassifier", {}),
    ("linear_model.SGDClassifier", {"loss": "modified_huber"}),
    ("svm.LinearSVC", {}),
    ("svm.SVC", {}),
    ("svm.SVC", {"kernel": "poly", "probability": True}),
    ("tree.DecisionTreeClassifier", {}),
    ("ensemble.RandomForestClassifier", {"n_estimators": 10}),
    ("ensemble.GradientBoostingClassifier", {"n_estimators": 5}),
    ("ensemble.AdaBoostClassifier", {"n_estimators": 5}),
    ("naive_bayes.GaussianNB", {}),
    ("neighbors.KNeighborsClassifier", {}),
    ("neural_network.MLPClassifier", {"max_iter": 5}),
]
OTHERS = [
    ("linear_model.Ridge", {}),
    ("svm.SVR", {}),
    ("svm.OneClassSVM", {}),
    ("ensemble.ExtraTreesRegressor", {"n_estimators": 5}),
    ("ensemble.GradientBoostingRegressor", {"n_estimators": 5}),
    ("ensemble.IsolationForest", {"n_estimators": 3}),
    ("cluster.KMeans", {}),
    ("decomposition.PCA", {}),
    ("impute.SimpleImputer", {}),
    ("preprocessing.Binarizer", {}),
    ("preprocessing.KBinsDiscretizer", {"encode": "onehot-dense"}),
    ("preprocessing.Normalizer", {"norm": "max"}),
    ("preprocessing.PolynomialFeatures", {}),
    ("preprocessing.StandardScaler", {}),
]


def estimator(name, settings):
    module, kind = name.split(".")
    np.random.seed(0)
    return getattr(importlib.import_module(f"sklearn.{module}"), kind)(**settings)


def exported(fitted, x, **options):
    from skl2onnx import to_onnx

    return to_onnx(fitted, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **options)


def table(rng, classes):
    x = np.float32(rng.standard_normal((120, 4)))
    return x, (x[:, :classes] + rng.standard_normal((120, classes))).argmax(1)


@pytest.mark.parametrize("labels", [[3, 8], ["ant", "bee", "cat"]], ids=["two", "three"])
@pytest.mark.parametrize(("name", "settings"), CLASSIFIERS)
def test_classifier(rng, name, settings, labels):
    x, y = table(rng, len(labels))
    fitted = estimator(name, settings).fit(x[:80], np.array(labels)[y[:80]])
    check_model(exported(fitted, x), {"X": x[80:]})


@pytest.mark.parametrize(("name", "settings"), OTHERS)
def test_regressor_or_transformer(rng, name, settings):
    x, y = table(rng, 3)
    check_model(exported(estimator(name, settings).fit(x[:80], y[:80]), x), {"X": x[80:]})


@pytest.mark.parametrize(
    "name",
    ["preprocessing.OneHotEncoder", "preprocessing.OrdinalEncoder", "feature_extraction.FeatureHasher"],
)
def test_encoder_of_words(rng, name):
    from skl2onnx.common.data_types import StringTensorType

    words = rng.choice(np.array(["ant", "bee", "naïve"], object), (20, 2))
    settings = {"input_type": "string", "n_features": 8} if "Hasher" in name else {}
    types = [("X", StringTensorType([None, 2]))]
    check_model(exported(estimator(name, settings).fit(words), words, initial_types=types), {"X": words})


def test_dictionary_of_features():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType

    fitted = estimator("feature_extraction.DictVectorizer", {"sparse": False}).fit([{"a": 1, "b": 2, "c": 3}])
    model = to_onnx(
        fitted, initial_types=[("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    )
    assert_same(interpret(model, {"X": {"c": 0.5, "new": 1.0}}), [np.float32([[0, 0, 0.5]])])


@pytest.mark.parametrize("classes", [None, 2, 3])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosted_trees_with_missing_values(rng, library, classes):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    x, y = table(rng, classes or 3)
    x[rng.random(x.shape) < 0.2] = np.nan
    kind = {"lightgbm": "LGBM", "xgboost": "XGB"}[library] + ("Classifier" if classes else "Regressor")
    fitted = getattr(importlib.import_module(library), kind)(n_estimators=8, n_jobs=1, verbosity=0).fit(x, y)
    model = getattr(onnxmltools, f"convert_{library}")(
        fitted, initial_types=[("X", FloatTensorType([None, 4]))]
    )

    predictions, *_ = check_model(model, {"X": x})

    np.testing.assert_allclose(predictions.ravel(), fitted.predict(x), atol=1e-5)
