"""Exact dot products of small integers, a few to each 32-bit lane."""

from __future__ import annotations

from whynx.codegen.scalars import Scalar, i8, i16, i32, u8
from whynx.codegen.targets import target
from whynx.codegen.values import Value, call_symbol, constant
from whynx.codegen.vectors import shuffle

SMALL_WEIGHT = 64  # two of these, times 255, still fit in 16 bits


def dot_operand(*, small_weights: bool) -> Scalar:
    """The type that the target multiplies fastest by int8 weights, with no saturation."""
    if _has_vnni() or target().has("i8mm"):
        return u8
    if target().has("dotprod"):
        return i8
    return u8 if small_weights and _multiplies_pairs() else i16


def add_dot_products(sums: Value, a: Value, weights: Value, *, small_weights: bool = False) -> Value:
    """Each int32 lane of `sums`, plus the products of the elements that share its place in `a` and `weights`.

    Weights are int8, widened to int16 if `a` is. `small_weights` promises that none is past `SMALL_WEIGHT`.
    """
    bits, lanes = 32 * sums.lanes, sums.lanes
    if a.scalar == u8 and _has_vnni():
        return call_symbol(f"llvm.x86.avx512.vpdpbusd.{bits}", i32, lanes, sums, a, weights)
    if (a.scalar == u8 and target().has("i8mm")) or (a.scalar == i8 and target().has("dotprod")):
        name = "usdot" if a.scalar == u8 else "sdot"
        return call_symbol(f"llvm.aarch64.neon.{name}.v4i32.v16i8", i32, lanes, sums, a, weights)
    if _multiplies_pairs() and (a.scalar == i16 or (a.scalar == u8 and small_weights)):
        x86 = "llvm.x86.avx512.{}.512" if bits == 512 else "llvm.x86.avx2.{}"
        if a.scalar == u8:
            name = x86.format("pmaddubs.w" if bits == 512 else "pmadd.ub.sw")
            a, weights = call_symbol(name, i16, 2 * lanes, a, weights), constant(1, i16, 2 * lanes)
        return sums + call_symbol(
            x86.format("pmaddw.d" if bits == 512 else "pmadd.wd"), i32, lanes, a, weights
        )
    products = a.to(i32) * weights.to(i32)
    while products.lanes > lanes:
        even, odd = (shuffle(products, None, range(first, products.lanes, 2)) for first in (0, 1))
        products = even + odd
    return sums + products


def _has_vnni() -> bool:
    return target().has("avx512vnni") or (target().has("avxvnni") and target().vector_bytes == 32)


def _multiplies_pairs() -> bool:
    return target().has("avx2")
