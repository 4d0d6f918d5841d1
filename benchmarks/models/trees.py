"""Tree ensembles, trained on seeded data and converted by skl2onnx and onnxmltools."""

from pathlib import Path

import numpy as np
import onnx

from benchmarks.models.case import Array, Feeds
from benchmarks.models.text import SENTENCES

FEATURES = 20
TRAINING_ROWS = 5_000


def _table(count: int, seed: int) -> tuple[Array, Array]:
    """Features, and a noisy quantity that depends on them in a curved way."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((count, FEATURES), np.float32)
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x @ np.geomspace(1, 0.05, FEATURES)
    return x, signal + random.normal(0, 0.3, count)


def _classes() -> tuple[Array, Array]:
    x, quantity = _table(TRAINING_ROWS, seed=0)
    return x, np.digitize(quantity, [-1, 1])


def rows(count: int, missing: float = 0) -> Feeds:
    x, _ = _table(count, seed=1)
    x[np.random.default_rng(2).random(x.shape) < missing] = np.nan
    return {"X": x}


def forest(path: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier

    x, labels = _classes()
    model = RandomForestClassifier(100, max_depth=10, random_state=0).fit(x, labels)
    onnx.save(to_onnx(model, x[:1], options={"zipmap": False}), path)


def lightgbm_classifier(path: Path) -> None:
    from lightgbm import LGBMClassifier
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    model = LGBMClassifier(n_estimators=30, random_state=0, n_jobs=1, verbose=-1).fit(*_classes())
    onnx.save(convert_lightgbm(model, initial_types=[("X", FloatTensorType([None, FEATURES]))]), path)


def xgboost_regressor(path: Path) -> None:
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost import XGBRegressor

    model = XGBRegressor(n_estimators=50, random_state=0, n_jobs=1).fit(*_table(TRAINING_ROWS, seed=0))
    onnx.save(convert_xgboost(model, initial_types=[("X", FloatTensorType([None, FEATURES]))]), path)


def _remarks(count: int, seed: int) -> tuple[Array, Array]:
    """Runs of words from the sentences, each labelled by the third of the story that it comes from."""
    random = np.random.default_rng(seed)
    chosen, starts = random.integers(len(SENTENCES), size=count), random.integers(9, size=count)
    texts = [" ".join(SENTENCES[index].split()[start : start + 7]) for index, start in zip(chosen, starts)]
    return np.array(texts), np.array(["storm", "night", "survey"])[chosen // 4]


def remarks(count: int) -> Feeds:
    return {"text": _remarks(count, seed=1)[0][:, None]}


def text_pipeline(path: Path) -> None:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), RandomForestClassifier(30, random_state=0))
    model.fit(*_remarks(300, seed=0))
    # onnxruntime's default locale, en_US, is not installed everywhere.
    options = {TfidfVectorizer: {"locale": "C"}}
    onnx.save(to_onnx(model, initial_types=[("text", StringTensorType([None, 1]))], options=options), path)
