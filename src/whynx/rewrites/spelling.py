"""Short ways to write the nodes that many rules add. Each adds nothing where nothing would change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from whynx.rewrites.typed import TypedGraph
from whynx.shapes import FLOAT32, INT64, Dim, DType, onnx_type


def ints(graph: TypedGraph, *numbers: Dim) -> ir.Value:
    """A constant list, such as axes or sizes."""
    return graph.new_weight(numbers, INT64)


def real(graph: TypedGraph, number: float) -> ir.Value:
    return graph.new_weight(number, FLOAT32)


def as_type(graph: TypedGraph, value: ir.Value, dtype: DType = FLOAT32) -> ir.Value:
    return value if graph.info(value).dtype == dtype else graph.add("Cast", value, to=onnx_type(dtype))


def plus(graph: TypedGraph, x: ir.Value, term: ir.Value | None) -> ir.Value:
    return x if term is None else graph.add("Add", x, term)


def times(graph: TypedGraph, x: ir.Value, factor: float) -> ir.Value:
    return x if factor == 1 else graph.add("Mul", x, graph.new_weight(factor, graph.info(x).dtype))


def permuted(graph: TypedGraph, x: ir.Value, order: Sequence[int]) -> ir.Value:
    return x if list(order) == sorted(order) else graph.add("Transpose", x, perm=tuple(order))


def transposed(graph: TypedGraph, x: ir.Value) -> ir.Value:
    """With its last two axes swapped."""
    axes = range(graph.info(x).ndim)
    return permuted(graph, x, [*axes[:-2], *reversed(axes[-2:])])


def positions(graph: TypedGraph, x: ir.Value, axis: int) -> ir.Value:
    """0, 1, 2 and so on, as far as that axis goes."""
    zero, one = (graph.new_weight(number, INT64) for number in (0, 1))
    return graph.add("Range", zero, graph.add("Squeeze", size_along(graph, x, axis)), one)


def size_along(graph: TypedGraph, x: ir.Value, axis: int) -> ir.Value:
    """As a list of one. The axis counts from the front."""
    return graph.add("Shape", x, start=axis, end=axis + 1)


def gather_from_front(graph: TypedGraph, table: ir.Value, indices: ir.Value, axis: int = 0) -> ir.Value:
    """Gather would count a negative index from the end. Here it must fail."""
    dtype = graph.info(indices).dtype
    negative = graph.add("Less", indices, graph.new_weight(0, dtype))
    beyond = graph.new_weight(np.iinfo(dtype).max, dtype)
    return graph.add("Gather", table, graph.add("Where", negative, beyond, indices), axis=axis)
