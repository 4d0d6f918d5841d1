import onnxruntime
import pytest

from benchmarks.agreement import distance
from benchmarks.models import CASES
from benchmarks.runtimes import REFERENCE, RUNTIMES, UNSATURATED

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("runtime", ["whynx", "interpreter"])
@pytest.mark.parametrize("name", CASES)
def test_real_model_matches_onnxruntime(name, runtime):
    case = CASES[name]
    expected = RUNTIMES[UNSATURATED if case.saturates else REFERENCE](case.path(), 2)(case.feeds())

    actual = RUNTIMES[runtime](case.path(), 2)(case.feeds())

    assert distance(actual, expected) <= case.tolerance


@pytest.mark.parametrize("model", ["smollm", "smollm-fused", "smollm-gqa"])
def test_exported_cache_gives_what_the_whole_text_gives(model):
    prompt, step = CASES[f"{model}-prompt"].feeds(), CASES[f"{model}-decode"].feeds()
    session = onnxruntime.InferenceSession(CASES[f"{model}-prompt"].path())
    whole = prompt | {"attention_mask": step["attention_mask"]}
    for name in {"input_ids", "position_ids"} & prompt.keys():
        whole[name] = [[*prompt[name][0], *step[name][0]]]

    (from_cache,), (from_text,) = session.run(["logits"], step), session.run(["logits"], whole)

    assert distance([from_cache], [from_text[:, -1:]]) <= 1e-4
