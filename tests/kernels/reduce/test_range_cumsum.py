import numpy as np
import pytest

import whynx.codegen as cg
from tests.support.kernels import guarded, guarded_empty
from whynx.kernels.reduce.range_cumsum import running_total


@pytest.mark.usefixtures("every_tiling")
@pytest.mark.parametrize(("dtype", "scalar"), [(np.float32, cg.f32), (np.int64, cg.i64), (np.uint8, cg.u8)])
def test_overlapping_vectors_give_each_column_its_own_sum_at_any_width(dtype, scalar):
    kernel = running_total.specialise(scalar=scalar, combine="add", exclusive=False, reverse=False)
    rng = np.random.default_rng(0)
    for width in [*range(135), 1024, 1025, 2049]:
        x = guarded(rng.uniform(0, 99, (2, 5, width)).astype(dtype))
        out = guarded_empty(x.shape, dtype)
        assert kernel(x, out, *x.shape, threads=2) == 0
        np.testing.assert_array_equal(out, x.cumsum(1, dtype))
