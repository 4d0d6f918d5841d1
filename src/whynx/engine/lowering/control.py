"""If, Loop and Scan, as branches and jumps in the plan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from whynx.engine.builder import Builder
from whynx.engine.copies import copied, copy_into
from whynx.engine.machine import Op
from whynx.engine.sites import Site, lowers
from whynx.engine.tensors import Home, Tensor, dense_strides
from whynx.engine.values import Unsupported, Values
from whynx.rewrites import TypedGraph
from whynx.rewrites.typed import result_of
from whynx.shapes import Dim, DType, Expr, Info, Shape, integers, maximum, minimum, product, select


class Cell:
    """A tensor that several places assign. A size that is not known yet is set by each assignment."""

    def __init__(self, builder: Builder, dtype: DType, dims: Shape) -> None:
        self._builder = builder
        self._varying = [axis for axis, dim in enumerate(dims) if not builder.code.is_bound(dim)]
        if self._varying:
            dims = tuple(
                builder.code.new_symbol("size", low=0) if a in self._varying else d
                for a, d in enumerate(dims)
            )
            self.tensor = Tensor(dtype, dims, dense_strides(dims), builder.new_storage(Home.GROWING))
        else:
            self.tensor = builder.allocate(dtype, dims)

    def assign(self, source: Tensor) -> None:
        """`source` must not depend on this cell, or on its sizes."""
        builder = self._builder
        for axis, (own, dim) in enumerate(zip(self.tensor.dims, source.dims)):
            if axis in self._varying:
                builder.code.assign(own, dim)
            else:
                builder.require(dim - own, exact=True)
        if self._varying:
            builder.reserve(self.tensor.storage, source.size * source.dtype.itemsize)
        copy_into(builder, replace(self.tensor, dims=source.dims, strides=dense_strides(source.dims)), source)


@contextmanager
def _inside(site: Site, graph: ir.Graph) -> Iterator[Values]:
    inner = site.graph.subgraphs[site.node][graph]
    with inner.assumptions:
        yield Values(site.builder, inner, site.values)


def _run(site: Site, values: Values) -> list[Tensor]:
    purpose = site.builder.purpose
    site.lower(values)
    site.builder.purpose = purpose
    return [values.tensor(result_of(output)) for output in values.graph.graph.outputs]


def _require_open(site: Site) -> dict[ir.Graph, TypedGraph]:
    if site.node not in site.graph.subgraphs:
        raise Unsupported("a value's rank or type in its body is unknown")
    return site.graph.subgraphs[site.node]


@lowers("If", sizes_results=True)
def branch(site: Site) -> list[Tensor]:
    builder, branches = site.builder, list(_require_open(site))
    if len(branches) == 1:  # the analysis found which one runs
        with _inside(site, branches[0]) as values:
            return _run(site, values)
    condition = site.integer(0)
    cells = [Cell(builder, result.dtype, result.shape) for result in site.results]
    tests = condition, select(condition - 1, 0, select(condition, 1, 0))
    for graph, test in zip((site.operator.then_branch, site.operator.else_branch), tests):
        with builder.code.unless_zero(test), builder.conditional(), _inside(site, graph) as values:
            for cell, result in zip(cells, _run(site, values)):
                cell.assign(result)
    return [cell.tensor for cell in cells]


class Scanned:
    """A loop's scan output: one more slice in each trip."""

    def __init__(self, builder: Builder, dtype: DType, dims: Shape) -> None:
        self._builder, self._dtype = builder, dtype
        code = builder.code
        self._whole = builder.allocate(dtype, dims) if all(map(code.is_bound, dims)) else None
        self._storage = builder.new_storage(Home.GROWING) if self._whole is None else self._whole.storage
        self._learned = {
            axis: code.new_symbol("size", low=0) for axis, d in enumerate(dims[1:]) if not code.is_bound(d)
        }
        self._each = tuple(self._learned.get(axis, dim) for axis, dim in enumerate(dims[1:]))

    def append(self, trip: Expr, source: Tensor) -> None:
        builder = self._builder
        for axis, (own, dim) in enumerate(zip(self._each, source.dims)):
            expected = select(trip - 1, own, dim) if axis in self._learned else own
            builder.require(dim - expected, exact=True)
            if axis in self._learned:
                builder.code.assign(own, dim)
        size = product(source.dims)
        if self._whole is None:
            builder.reserve(self._storage, (trip + 1) * size * self._dtype.itemsize, keeps_content=True)
        copy_into(
            builder,
            Tensor(self._dtype, source.dims, dense_strides(source.dims), self._storage, trip * size),
            source,
        )

    def result(self, trips: Expr) -> Tensor:
        if self._learned:
            self._builder.require(trips - 1)  # with no trip, only the interpreter can tell those sizes
        dims = (trips, *self._each)
        return self._whole or Tensor(self._dtype, dims, dense_strides(dims), self._storage)


@lowers("Loop", sizes_results=True)
def loop(site: Site) -> list[Tensor]:
    builder, code = site.builder, site.builder.code
    ((graph, body),) = _require_open(site).items()
    counter, *arguments = graph.inputs
    starts = [
        site.tensor(1) if site.has(1) else builder.constant(np.array(True)),
        *map(site.tensor, range(2, len(site.operands))),
    ]
    described = [body.scope.arguments[value] or body.info(value) for value in arguments]
    cells = [Cell(builder, info.dtype, info.shape) for info in described]
    scans = [Scanned(builder, result.dtype, result.shape) for result in site.results[len(cells) - 1 :]]
    for cell, start in zip(cells, starts):
        cell.assign(start)
    limit, trip = site.integer(0) if site.has(0) else None, code.new_symbol("trip", low=0)

    with builder.repeated(trip):
        ends = [] if limit is None else [minimum(maximum(limit - trip, 0), 1)]
        if site.has(1) or limit is None:
            ends.append(builder.load(cells[0].tensor))
        exits = [code.emit(Op.JUMP_IF_ZERO, 0, code.register(test)) for test in ends]
        with _inside(site, graph) as values:
            iteration = body.scope.arguments[counter]
            assert iteration is not None
            values.bind([dim for dim in integers(iteration) if isinstance(dim, Expr)], [trip])
            _place_carried(values, arguments, described, cells)
            results = _run(site, values)
            for scan, result in zip(scans, results[len(cells) :]):
                scan.append(trip, result)
            _assign_together(builder, cells, results, [values.placed[value] for value in arguments])
    for jump in exits:
        jump[1] = code.position
    return [*(cell.tensor for cell in cells[1:]), *(scan.result(trip) for scan in scans)]


@lowers("Scan", sizes_results=True)
def scan(site: Site) -> list[Tensor]:
    builder, code, operator = site.builder, site.builder.code, site.operator
    ((graph, body),) = _require_open(site).items()
    count = len(site.operands) - operator.num_scan_inputs
    states, operands = graph.inputs[:count], list(map(site.tensor, range(len(site.operands))))
    inputs = [
        _directed(each.permuted(_to_front(axis, each.ndim)), backwards)
        for each, axis, backwards in zip(
            operands[count:], operator.scan_input_axes, operator.scan_input_directions
        )
    ]
    described = [body.scope.arguments[value] or body.info(value) for value in states]
    cells = [Cell(builder, info.dtype, info.shape) for info in described]
    orders = [
        _to_front(axis, each.ndim) for each, axis in zip(site.results[count:], operator.scan_output_axes)
    ]
    scans = [
        Scanned(builder, result.dtype, tuple(result.shape[axis] for axis in order))
        for result, order in zip(site.results[count:], orders)
    ]
    for cell, start in zip(cells, operands):
        cell.assign(start)
    trip = code.new_symbol("trip", low=0)

    with builder.repeated(trip):
        done = code.emit(Op.JUMP_IF_ZERO, 0, code.register(inputs[0].dims[0] - trip))
        with _inside(site, graph) as values:
            _place_carried(values, states, described, cells)
            values.placed.update(
                (value, each.at(0, trip)) for value, each in zip(graph.inputs[count:], inputs)
            )
            results = _run(site, values)
            for each, result in zip(scans, results[count:]):
                each.append(trip, result)
            _assign_together(builder, cells, results, [values.placed[value] for value in states])
    done[1] = code.position
    outputs = (
        _directed(each.result(trip), backwards).permuted(np.argsort(order).tolist())
        for each, order, backwards in zip(scans, orders, operator.scan_output_directions)
    )
    return [*(cell.tensor for cell in cells), *outputs]


def _to_front(axis: int, rank: int) -> list[int]:
    return [axis % rank, *(other for other in range(rank) if other != axis % rank)]


def _directed(tensor: Tensor, backwards: int) -> Tensor:
    return tensor.sliced(0, tensor.dims[0] - 1, tensor.dims[0], -1) if backwards else tensor


def _place_carried(
    values: Values, arguments: Sequence[ir.Value], described: Sequence[Info], cells: Sequence[Cell]
) -> None:
    for value, info, cell in zip(arguments, described, cells):
        sizes = zip(info.shape, cell.tensor.dims)
        fresh = {d: own for d, own in sizes if isinstance(d, Expr) and not values.builder.code.is_bound(d)}
        values.bind(list(fresh), list(fresh.values()))
        values.placed[value] = replace(cell.tensor, dims=info.shape, strides=dense_strides(info.shape))


def _assign_together(
    builder: Builder, cells: Sequence[Cell], sources: Sequence[Tensor], current: Sequence[object]
) -> None:
    """As one step: a source may be another cell, and its sizes may be made of any cell's."""
    own = {cell.tensor.storage for cell in cells}
    varying = any(cell.tensor.storage.home == Home.GROWING for cell in cells)
    pending = []
    for cell, source, before in zip(cells, sources, current):
        if source is before:
            continue
        if source.storage in own or varying:
            source = copied(builder, source)
        if varying:
            dims = tuple(_snapshot(builder, dim) for dim in source.dims)
            source = replace(source, dims=dims, strides=dense_strides(dims))
        pending.append((cell, source))
    for cell, source in pending:
        cell.assign(source)


def _snapshot(builder: Builder, dim: Dim) -> Dim:
    if builder.code.is_early(dim):
        return dim
    kept = builder.code.new_symbol("size", low=0)
    builder.code.assign(kept, dim)
    return kept
