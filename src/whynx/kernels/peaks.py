"""What the host can do at best, to judge other kernels by."""

from __future__ import annotations

import operator
import time
from collections.abc import Callable
from functools import reduce

import numpy as np

import whynx.codegen as cg
from whynx.codegen import Floats, Int, Pointer, kernel, loop
from whynx.kernels.gemm.microkernel import MicroKernel, float_micro_kernel, integer_micro_kernel

_STREAMS = 4
_SEEDS = 64


@kernel
def _only_products(seeds: Pointer, tasks: Int, steps: Int, *, micro: MicroKernel) -> None:
    """A tile whose factors never leave their registers."""
    words, (rows, vectors) = seeds.of(micro.sums), micro.tile
    for task in cg.parallel(tasks):
        sums = cg.Registers(rows, vectors, lambda i, j: words.load(i * vectors + j))
        weights = seeds.of(cg.SIGNED[micro.left.size] if micro.left.is_integer else micro.sums).load()
        for _ in loop(steps, unroll=4):
            for cell in sums:
                # Each sum is also a factor, or LLVM would multiply once and only add in the loop.
                left = sums[cell].view(micro.left)
                if micro.takes_two_rows:
                    sums[cell] = cg.matrix_products(sums[cell], left, weights)
                else:
                    right = weights if micro.left.is_integer else weights.view(micro.left)
                    sums[cell] = cg.dot_products(sums[cell], left, right, narrow=micro.narrow)
        words[_SEEDS + task] = cg.sum_lanes(reduce(operator.add, (sums[cell] for cell in sums)))


@kernel
def _only_read(data: Floats, tasks: Int, length: Int, totals: Floats) -> None:
    """Each task reads several streams of that length side by side, which memory serves best."""
    line = cg.CACHE_LINE // 4
    for task in cg.parallel(tasks):
        total = cg.Variable(cg.zeros(cg.f32, line))
        for i in loop(0, length, line):
            streams = [
                data.load((task * _STREAMS + each) * length + i, lanes=line) for each in range(_STREAMS)
            ]
            total.value += sum(streams[1:], streams[0])
        totals[task] = cg.sum_lanes(total.value)


def _best_seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _fastest_micro_kernel(multiplies: str) -> MicroKernel:
    if multiplies == "int8":
        group = 8 if cg.has_matrix_products() else None
        return integer_micro_kernel(cg.dot_operand(narrow=True), narrow=True, group=group)
    return float_micro_kernel(cg.bf16 if multiplies == "bfloat16" else cg.f32)


def peak_flops(threads: int = 1, multiplies: str = "float32") -> float:
    """Operations a second in float32, bfloat16 or int8, when there is nothing to do but multiply and add."""
    micro = _fastest_micro_kernel(multiplies)
    steps, only_products = 200_000, _only_products.specialise(micro=micro)
    seeds = np.zeros(_SEEDS + threads, np.float32)
    seconds = _best_seconds(lambda: only_products(seeds, threads, steps, threads=threads), 50)
    return 2 * micro.tile.rows * micro.tile.width * micro.group * steps * threads / seconds


def peak_bandwidth(threads: int = 1, size: int = 256 << 20) -> float:
    """Bytes read a second, from a buffer of about that size."""
    tasks, only_read = 4 * threads, _only_read.specialise()
    length = size // (4 * tasks * _STREAMS) // cg.CACHE_LINE * cg.CACHE_LINE
    data, totals = np.ones(tasks * _STREAMS * length, np.float32), np.empty(tasks, np.float32)
    return data.nbytes / _best_seconds(lambda: only_read(data, tasks, length, totals, threads=threads), 5)
