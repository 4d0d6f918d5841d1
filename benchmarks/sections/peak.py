"""A matrix product against this core's FMA peak."""

import time
from statistics import median

import numpy as np

from benchmarks.agreement import distance
from benchmarks.report import Table
from benchmarks.sections import Settings

SHAPES = [(128, 384, 1536), (16, 384, 1536), (1024, 1024, 1024)]
ROUNDS = 9


def measure(settings: Settings) -> list[Table]:
    table = Table("Matrix product, 1 thread", ["rows×depth×columns", "GFLOP/s", "FMA peak", "share"])
    table.notes.append(f"The product and the peak take turns; each figure is the median of {ROUNDS} rounds.")
    for shape in SHAPES:
        rounds = _rounds(*shape, seconds=settings.seconds / ROUNDS / len(SHAPES))
        speed, peak = (median(column) / 1e9 for column in zip(*rounds))
        share = median(ours / most for ours, most in rounds)
        table.rows.append(["×".join(map(str, shape)), f"{speed:.1f}", f"{peak:.1f}", f"{share:.0%}"])
        table.records.append({"shape": shape, "rounds": rounds})
    return [table]


def _rounds(rows: int, depth: int, columns: int, seconds: float) -> list[tuple[float, float]]:
    from whynx.kernels.matmul import matmul
    from whynx.kernels.packing import pack_weights
    from whynx.kernels.peaks import peak_flops

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
    kernel, packed, out = matmul.specialise(), pack_weights(b), np.empty((rows, columns), np.float32)
    rounds = []
    for _ in range(ROUNDS):
        times: list[float] = []
        while len(times) < 3 or sum(times) < seconds:
            start = time.perf_counter()
            kernel(a, depth, packed, out, columns, rows, depth, columns, ())
            times.append(time.perf_counter() - start)
        rounds.append((2 * rows * depth * columns / median(times), peak_flops(1)))
    if distance([out], [a @ b]) > 1e-4:
        raise AssertionError("the product differs from numpy's")
    return rounds
