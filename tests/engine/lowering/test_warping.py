import numpy as np
import pytest

from tests.support.graphs import one_node
from tests.support.kernels import assert_compiles_everywhere
from tests.support.plans import check_plan
from whynx.kernels.warping import sample_grid

rng = np.random.default_rng(0)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("zeros", 1), ("border", 0)])
def test_grid_sample_of_any_point(mode, padding, corners):
    x = rng.standard_normal((2, 19, 4, 5), np.float32)
    grid = rng.uniform(-1.5, 1.5, (2, 6, 7, 2)).astype(np.float32)
    grid[0, 0, :, 0] = np.nan, np.inf, -np.inf, 1e30, -1, 1, 0
    x[1, 0, 0, 0] = np.inf
    check_plan(*one_node("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners))


def test_grid_sample_compiles_for_every_target():
    assert_compiles_everywhere(lambda: sample_grid.specialise(linear=True, corners=False, border=False))


@pytest.mark.parametrize("sizes", [[2, 5, 11, 9], [2, 2, 3, 19]])
@pytest.mark.parametrize(("transform", "a"), [("half_pixel", -0.75), ("align_corners", -0.5)])
def test_cubic_resize(sizes, transform, a):
    x = rng.standard_normal((2, 5, 6, 19), np.float32)
    settings = {"mode": "cubic", "coordinate_transformation_mode": transform, "cubic_coeff_a": a}
    check_plan(*one_node("Resize", x, None, None, sizes, constant=[3], **settings))
