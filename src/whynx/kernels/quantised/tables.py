"""Rows of a table of codes, as real numbers."""

from __future__ import annotations

from typing import NamedTuple

from whynx import codegen as cg
from whynx.codegen import Int, Pointer, Scalar, Value, kernel, loop


class Table(NamedTuple):
    """Dense rows of bytes, each with a row of scales and perhaps of zero points, packed as the codes are."""

    codes: Pointer
    scales: Pointer
    zeros: Pointer
    rows: Int
    length: Int  # codes in a row
    block: Int  # codes for each scale


@kernel
def gather_blocks(
    table: Table,
    indices: Pointer,
    out: Pointer,
    count: Int,
    *,
    bits: int,
    has_zeros: bool,
    index: Scalar,
    scalar: Scalar,
) -> None:
    """out[count, length] = (codes - zero points) * scales, for the chosen rows; zeros if out of range."""
    blocks, lanes = cg.ceil_div(table.length, table.block), cg.lanes()
    for start, stop in cg.parallel_ranges(count, cycles=count * table.length):
        for number in loop(start, stop):
            chosen, result = indices.of(index)[number].to(cg.i64), out.of(scalar) + number * table.length
            row = cg.select(chosen < 0, chosen + table.rows, chosen)
            with cg.when((row < 0) | (row >= table.rows)):
                for k in loop(0, table.length, lanes):
                    result.store(k, cg.zeros(), count=table.length - k)
            with cg.otherwise():
                codes = table.codes + row * (table.length * bits // 8)
                zeros = table.zeros + row * cg.ceil_div(blocks * bits, 8)
                for block in loop(blocks):
                    scale = table.scales.of(scalar)[row * blocks + block]
                    zero = _field(zeros, block, bits) if has_zeros else 2.0 ** (bits - 1)
                    for k in loop(block * table.block, cg.smaller((block + 1) * table.block, table.length)):
                        result[k] = (_field(codes, k, bits) - zero) * scale


def _field(packed: Pointer, number: Value, bits: int) -> Value:
    byte, place = divmod(number * bits, 8)
    return (packed[byte].to(cg.i64) >> place & (1 << bits) - 1).to(cg.f32)
