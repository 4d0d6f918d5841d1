import pytest

import whynx.codegen as cg
from tests.support.kernels import basic_blocks, spills_in_hottest_block
from whynx.kernels.peaks import _fastest_micro_kernel, _only_products
from whynx.runtime.cpu import family_spec


@pytest.mark.parametrize(
    ("family", "multiplies", "instruction"),
    [
        ("baseline", "float32", "mulps"),
        ("avx2", "float32", "vfmadd"),
        ("avx2", "int8", "vpmaddubsw"),
        ("avx512", "int8", "vpmaddubsw"),
        ("avx512vnni", "int8", "vpdpbusd"),
        ("avx512bf16", "bfloat16", "vdpbf16ps"),
        ("neon", "float32", "fmla"),
        ("dotprod", "int8", "sdot"),
        ("i8mm", "int8", "mmla"),
        ("i8mm", "bfloat16", "bfdot"),
    ],
)
def test_the_loop_of_a_peak_does_the_multiplications_that_it_counts(family, multiplies, instruction):
    with cg.use_target(cg.target_for(family_spec(family, "unknown-linux-gnu"))):
        micro = _fastest_micro_kernel(multiplies)
        routine = _only_products.specialise(micro=micro)

    most = max(block.count(instruction) for block in basic_blocks(routine))

    assert most >= micro.tile.rows * micro.tile.vectors
    assert spills_in_hottest_block(routine) == 0
