"""The register of sweeps, and the shapes that they draw on."""

from tests.support.oracles import CORNER_SHAPES, corner_values

SWEEPS = {}
RANKED = [shape for shape in CORNER_SHAPES if shape]
FILLED = [shape for shape in RANKED if 0 not in shape]
BROADCASTS = [
    ((), ()),
    ((), (0,)),
    ((1,), (2, 0)),
    ((7,), ()),
    ((4, 1), (5,)),
    ((2, 1, 3), (4, 1)),
    ((40,), (40,)),
]


def sweep(op_types):
    def register(function):
        SWEEPS.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def plain(rng, shape, dtype="float32"):
    return corner_values(rng, shape, dtype, special=False)


def every_axis(shapes=RANKED):
    return [(shape, axis) for shape in shapes for axis in range(-len(shape), len(shape))]
