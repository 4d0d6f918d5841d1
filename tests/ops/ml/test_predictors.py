import numpy as np
import pytest

from tests.support.operators import ML, difference_met, fault_of, floats, normal, pick, run_node, seeds
from tests.support.oracles import assert_same, check_node
from whynx.diagnostics.faults import BadAttribute, SizeMismatch
from whynx.ops.ml import forest

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ")]
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")


def random_trees(rng, prefix, targets, low=-1.0):
    """The attributes of a few trees over three features. Each leaf votes for all of `targets`."""
    nodes, votes = [], []

    def grow(tree, first, depth):
        number, place = len(nodes) - first, len(nodes)
        nodes.append((tree, number, 0, 0.0, "LEAF", 0, 0, 0))
        if depth and rng.random() < 0.8:
            test = int(rng.integers(3)), float(rng.integers(-1, 2)), pick(rng, *MODES)
            false, true = grow(tree, first, depth - 1), grow(tree, first, depth - 1)
            nodes[place] = (tree, number, *test, true, false, pick(rng, 0, 1))
        else:
            votes.extend((tree, number, target, rng.uniform(low, 0.4)) for target in targets)
        return number

    for tree in range(3):
        grow(tree, len(nodes), 6)
    names = "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    columns = [f"nodes_{name}" for name in names.split()]
    columns += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(columns, map(list, [*zip(*nodes), *zip(*votes)])))


def rows(rng):
    return rng.choice(floats(-1, -0.5, 0, 0.5, 1, np.nan, np.inf), pick(rng, (1, 3), (40, 4)))


@seeds(30)
def test_tree_regressor_matches_onnxruntime(rng, monkeypatch):
    monkeypatch.setattr(forest, "WALKERS", 50)
    count = pick(rng, 1, 3)
    check_node(
        "TreeEnsembleRegressor",
        rows(rng),
        **random_trees(rng, "target", range(count)),
        n_targets=count,
        base_values=pick(rng, None, normal(rng, count).tolist()),
        aggregate_function=pick(rng, "SUM", "AVERAGE", "MIN", "MAX"),
        post_transform=pick(rng, *TRANSFORMS[:count]),
        **ML,
    )


@seeds(40)
def test_tree_classifier_matches_onnxruntime(rng):
    count, transform = pick(rng, 2, 3), pick(rng, *TRANSFORMS)
    scored = range(1 if count == 2 else 3)
    check_node(
        "TreeEnsembleClassifier",
        rows(rng),
        **random_trees(rng, "class", scored, low=pick(rng, -0.4, -0.4 if transform == "LOGISTIC" else 0)),
        **pick(rng, {"classlabels_int64s": [5, 7, 9][:count]}, {"classlabels_strings": list("abc")[:count]}),
        base_values=pick(rng, None, normal(rng, len(scored)).tolist()),
        post_transform=transform,
        outputs=2,
        **ML,
    )


def test_two_scored_classes_give_the_label_of_the_top_score(rng):
    x, attributes = (
        rows(rng),
        random_trees(rng, "class", [0, 1], low=0) | {"classlabels_int64s": [5, 7], **ML},
    )
    labels, scores = run_node("TreeEnsembleClassifier", x, outputs=2, **attributes)
    assert labels.tolist() == [[5, 7][top] for top in scores.argmax(1)]
    assert difference_met("TreeEnsembleClassifier", x, outputs=2, **attributes)


def test_broken_trees_and_short_rows_are_refused(rng):
    trees, x = random_trees(rng, "target", [0]) | {"n_targets": 1, **ML}, normal(rng, 2, 3)
    for child in (0, 999):  # a cycle, and a node that does not exist
        broken = trees | {"nodes_truenodeids": [child] * len(trees["nodes_treeids"])}
        assert fault_of(BadAttribute, "TreeEnsembleRegressor", x, **broken).name == "nodes_truenodeids"
    assert fault_of(SizeMismatch, "TreeEnsembleRegressor", x[:, :2], **trees).second.size == 3
    assert run_node("TreeEnsembleRegressor", x[:0], **trees)[0].shape == (0, 1)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 3])
def test_linear_models_match_onnxruntime(rng, transform, count):
    x = normal(rng, 5, 4)
    weights = {"coefficients": normal(rng, 4 * count).tolist(), "intercepts": normal(rng, count).tolist()}
    labels = [5, 7, 9][: max(count, 2)]
    check_node(
        "LinearClassifier", x, **weights, classlabels_ints=labels, post_transform=transform, outputs=2, **ML
    )
    check_node(
        "LinearRegressor",
        x,
        **weights,
        targets=count,
        post_transform=transform if count > 1 else "NONE",
        **ML,
    )


def test_one_target_is_transformed_too():
    x = floats([0.5], [0.975], [0.001], [1])
    (y,) = run_node("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT", **ML)
    assert_same(y, floats([0], [1.959964], [-3.090232], [np.inf]))
    logistic = {"coefficients": [0.0], "post_transform": "LOGISTIC", **ML}
    assert run_node("LinearRegressor", x, **logistic)[0].tolist() == [[0.5]] * 4
    assert difference_met("LinearRegressor", x, **logistic)


@seeds(30)
def test_support_vector_machines_match_onnxruntime(rng):
    classes = pick(rng, 2, 3, 4)
    x, pairs, count = normal(rng, 6, 3), classes * (classes - 1) // 2, 2 * classes
    kernel = {
        "kernel_type": pick(rng, "LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": normal(rng, count * 3).tolist(),
    }
    check_node(
        "SVMClassifier",
        x,
        coefficients=normal(rng, (classes - 1) * count).tolist(),
        rho=normal(rng, pairs).tolist(),
        vectors_per_class=[1, 3, 2, 2][:classes],
        classlabels_ints=list(range(classes)),
        **pick(rng, {}, {"prob_a": normal(rng, pairs).tolist(), "prob_b": normal(rng, pairs).tolist()}),
        **{"outputs": 2, **kernel, **ML},
    )
    weights = {"coefficients": normal(rng, count).tolist(), "rho": [0.2], "n_supports": count}
    check_node("SVMRegressor", x, one_class=pick(rng, 0, 1), **weights, **kernel, **ML)
