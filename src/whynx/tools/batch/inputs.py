"""Where each of the model's inputs comes from: columns, or a fill."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
import pyarrow as pa

from whynx.diagnostics import Diagnostic, Note, WhynxError
from whynx.diagnostics.codes.batches import COLUMN_TYPE, MISSING_COLUMN, NO_BATCHES
from whynx.diagnostics.codes.feeds import FEED_SHAPE, FEED_TYPE, STRAY_FEED
from whynx.explain.words import listed, nearest
from whynx.formats import type_name as declared_type
from whynx.shapes import STRING, Array, DType, dtype_of, type_name
from whynx.tools.batch.axes import Declared, Shape, fitted, means_batch, without
from whynx.tools.batch.columns import Rows, converted, read_rows
from whynx.tools.batch.dataset import DataSet
from whynx.tools.batch.records import Request

_WORDS = {"zeros": 0, "ones": 1}


@dataclass(frozen=True)
class Fed:
    """An input that reads the data. With no `axis`, one row is its whole value."""

    name: str
    dtype: DType
    dims: Declared
    columns: tuple[str, ...]
    null_as_nan: bool
    hide_values: bool
    axis: int | None = 0

    @property
    def row_dims(self) -> Declared:
        return None if self.dims is None else without(self.dims, self.axis)

    def read(self, table: pa.Table) -> Rows:
        rows = read_rows(table, self.columns, self.dtype, self.null_as_nan)
        if self.hide_values:
            rows.faults = {row: replace(fault, headline=fault.cause) for row, fault in rows.faults.items()}
        return rows


@dataclass(frozen=True)
class Filled:
    """An input that is made. Each of its `sizes` is a number, a fed input's axis, or None: the rows."""

    name: str
    dtype: DType
    sizes: tuple[int | tuple[str, int] | None, ...]
    value: Array | int  # or the axis to count along

    def make(self, rows: int, feeds: Mapping[str, Array]) -> Array:
        shape = [
            feeds[size[0]].shape[size[1]] if isinstance(size, tuple) else rows if size is None else size
            for size in self.sizes
        ]
        value = self.value
        if isinstance(value, int):
            value = np.arange(shape[value]).reshape(-1, *[1] * (len(shape) - 1 - value))
        try:
            return np.broadcast_to(value, shape).astype(self.dtype, order="C")
        except ValueError:
            raise Diagnostic(
                FEED_SHAPE,
                f"the fill of {self.name} has shape {list(value.shape)}, which cannot fill {shape}",
            ).error() from None


@dataclass(frozen=True)
class Group:
    """Rows of equal shapes: their places in the block, and each input's values, rows first."""

    rows: Array
    arrays: Mapping[str, Array]

    def __getitem__(self, chosen: Any) -> Group:
        return Group(self.rows[chosen], {name: array[chosen] for name, array in self.arrays.items()})

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def row_bytes(self) -> int:
        return sum(array[:1].nbytes for array in self.arrays.values())


def groups_of(table: pa.Table, inputs: Iterable[Fed], faults: dict[int, Diagnostic]) -> Iterator[Group]:
    """The rows that can be fed. The others are added to `faults`."""
    read = [(fed, fed.read(table)) for fed in inputs]
    for _, rows in reversed(read):
        faults.update(rows.faults)
    sound = np.delete(np.arange(len(table)), list(faults))
    if not sound.size:
        return
    parts = [sound]
    if varying := [rows.shapes[sound] for _, rows in read if not rows.is_uniform]:
        shapes = np.concatenate(varying, axis=1)
        order = np.lexsort(shapes.T)
        parts = np.split(sound[order], np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1)
    for part in parts:
        arrays = {}
        for fed, rows in read:
            given = tuple(rows.shapes[part[0]].tolist())
            if (shape := fitted(given, fed.row_dims)) is None:
                faults.update(dict.fromkeys(part.tolist(), _misshapen(fed, given)))
                break
            arrays[fed.name] = rows.take(part, shape)
        else:
            yield Group(part, arrays)


def _misshapen(fed: Fed, given: Shape) -> Diagnostic:
    column = listed(fed.columns, limit=2)
    takes = f"[{', '.join(str(dim or '?') for dim in fed.row_dims or ())}]"
    return Diagnostic(
        FEED_SHAPE,
        f"a row of {column} has shape {list(given)}, but {fed.name} takes {takes} for each row",
        help=(f"if the rows do not lie along axis {fed.axis}, pass --batch-axis {fed.name}=AXIS",),
        facts={"input": fed.name, "shape": list(given)},
        cause=f"a row of {column} does not have the shape {takes}",
    )


def declared_dims(value: ir.Value) -> Declared:
    if value.shape is None:
        return None
    return tuple((dim if dim >= 0 else None) if isinstance(dim, int) else dim.value for dim in value.shape)


def _dtype(value: ir.Value) -> DType:
    if not isinstance(value.type, ir.TensorType):
        raise Diagnostic(
            COLUMN_TYPE, f"{value.name} takes {declared_type(value.type)}, but columns give only tensors"
        ).error()
    return dtype_of(value.type.dtype)


def match_columns(graph: ir.Graph, data: DataSet, request: Request) -> list[Fed]:
    """An input that has a default reads a column only if it is mapped to one."""
    names = [value.name or "" for value in graph.inputs]
    require_known([*request.columns, *request.fill], names, "input")
    fed = [
        Fed(
            name,
            _dtype(value),
            declared_dims(value),
            request.columns.get(name) or (name,),
            request.null_as_nan,
            request.hide_values,
        )
        for name, value in zip(names, graph.inputs)
        if name in request.columns
        or not (name in request.fill or value.is_initializer() or isinstance(value.type, ir.OptionalType))
    ]
    if both := request.columns.keys() & request.fill.keys():
        raise Diagnostic(NO_BATCHES, f"{listed(sorted(both))} cannot be both mapped and filled").error()
    if not fed:
        raise Diagnostic(
            NO_BATCHES, "no input of the model reads a column, so every row would be alike"
        ).error()
    wanted = [(column, each.name) for each in fed for column in each.columns]
    missing = [
        _missing(data, column, name)
        for column, name in [*wanted, *((column, None) for column in request.keep)]
        if column not in data.names
    ]
    if missing:
        raise Diagnostic.together(missing[:10]).error()
    return fed


def _missing(data: DataSet, column: str, name: str | None) -> Diagnostic:
    near = nearest(column, data.names)
    if name is None:
        advice = [f"did you mean {near}?"] if near else []
    else:
        advice = [f"name its column: --map {name}={near or 'COLUMN'}"]
        advice.append(f"or make it: --fill {name}=arange for positions, --fill {name}=0 for a constant")
    return Diagnostic(
        MISSING_COLUMN,
        f"{data.path} has no column '{column}' {'to keep' if name is None else f'for the input {name}'}",
        (Note("columns", listed(data.names, limit=20)),),
        tuple(advice),
        {"column": column},
    )


def require_known(given: Iterable[str], names: Collection[str], kind: str) -> None:
    for name in given:
        if name not in names:
            advice = (f"did you mean {near}?",) if (near := nearest(name, names)) else ()
            notes = (Note("it has", listed(names)),)
            raise Diagnostic(STRAY_FEED, f"the model has no {kind} '{name}'", notes, advice).error()


def read_fills(graph: ir.Graph, fed: list[Fed], request: Request) -> list[Filled]:
    return [
        _read_fill(value, request.fill[value.name], fed, request)
        for value in graph.inputs
        if value.name is not None and value.name in request.fill
    ]


def _read_fill(value: ir.Value, given: Any, fed: list[Fed], request: Request) -> Filled:
    name, dtype, dims = value.name or "", _dtype(value), declared_dims(value)

    def refuse(reason: str) -> WhynxError:
        advice = "a fill is arange, arange:AXIS, zeros, ones, a value or a list"
        return Diagnostic(
            FEED_TYPE, f"{name} cannot be filled with {given!r}: {reason}", help=(advice,)
        ).error()

    content: Array | int
    if dtype == STRING:
        content = np.asarray(given).astype(str).astype(object)
    elif isinstance(given, str) and given.partition(":")[0] == "arange":
        dims = ("batch",) if dims is None else dims
        axis = given.partition(":")[2] or str(len(dims) - 1)
        if not axis.isdecimal() or int(axis) >= len(dims):
            raise refuse(f"it has {len(dims)} axes")
        content = int(axis)
    else:
        try:
            content = np.asarray(_WORDS.get(given, given) if isinstance(given, str) else given)
        except ValueError:
            raise refuse("its lists differ in length") from None
        if content.dtype.kind not in "biuf" or converted(content, dtype)[1].any():
            raise refuse(f"it takes {type_name(dtype)}")
    shape = np.shape(content)
    if dims is None:
        return Filled(name, dtype, shape, content)
    own = [*[None] * len(dims), *shape][len(shape) :]  # a list gives the sizes of the last axes
    sizes = (_size(name, dims, axis, own[axis], fed, request) for axis in range(len(dims)))
    return Filled(name, dtype, tuple(sizes), content)


def _size(
    name: str, dims: tuple[Any, ...], axis: int, own: int | None, fed: list[Fed], request: Request
) -> int | tuple[str, int] | None:
    dim = dims[axis]
    if isinstance(dim, int):
        return dim
    if request.batch_axes.get(name) == axis:
        return None
    label = dim or f"{name}:{axis}"
    if label in request.dims:
        return request.dims[label]
    for other in fed:
        if dim and other.dims and dim in other.dims:
            return other.name, other.dims.index(dim)
    if means_batch(dim):
        return None
    if own is not None:
        return own
    for other in fed:  # a mask or positions lie as the ids do
        if other.dims and len(other.dims) == len(dims) and not isinstance(other.dims[axis], int):
            return other.name, axis
    if axis == 0 and not any(map(means_batch, dims)):
        return None
    raise Diagnostic(
        NO_BATCHES,
        f"{name} cannot be filled, because no column gives the size of its axis {axis}",
        help=(f"pass --dim {label}=N, or --batch-axis {name}={axis} if it counts the rows",),
    ).error()
