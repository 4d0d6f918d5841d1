"""From a graph to a protobuf or a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from whynx.formats.atomic import write_atomically
from whynx.formats.load import load_model
from whynx.formats.types import restore_map
from whynx.formats.wire import LARGE

_INLINE_LIMIT = (1 << 31) - (1 << 26)  # protobuf's 2 GiB, less room for the graph
_PAGE = 4096


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """As `onnx_ir.to_proto`, with map types."""
    proto = ir.to_proto(model)
    for graph in _graphs([proto.graph]):
        for info in (*graph.input, *graph.output, *graph.value_info):
            restore_map(info.type)
    return proto


def save_model(
    model: ir.Model | onnx.ModelProto, path: str | os.PathLike[str], *, external_data: bool | None = None
) -> None:
    """Write an ONNX file, whole or not at all.

    With `external_data`, large initializers go to `PATH.data`. By default they do only if protobuf's
    limit of 2 GiB demands it.
    """
    if isinstance(model, onnx.ModelProto):
        if not external_data:
            with write_atomically(path) as file:
                file.write(model.SerializeToString())
            return
        model = load_model(model).model
    large = {
        value: tensor
        for graph in model.graphs()
        for value in graph.initializers.values()
        if (tensor := value.const_value) is not None
        and tensor.dtype != ir.DataType.STRING
        and tensor.nbytes >= LARGE
    }
    if external_data is None:
        external_data = sum(tensor.nbytes for tensor in large.values()) > _INLINE_LIMIT
    if not (external_data and large):
        save_model(to_proto(model), path)
        return
    data_path = Path(f"{os.fspath(path)}.data")
    try:
        # The data takes its place first, so the new model never names a file that is not there.
        with write_atomically(path) as file, write_atomically(data_path) as data:
            for value, tensor in large.items():
                data.write(bytes(-data.tell() % _PAGE))
                value.const_value = ir.ExternalTensor(
                    data_path.name,
                    data.tell(),
                    tensor.nbytes,
                    tensor.dtype,
                    shape=ir.Shape(tensor.shape.numpy()),
                    name=value.name or "",
                )
                data.write(tensor.tobytes())
            file.write(to_proto(model).SerializeToString())
    finally:
        for value, tensor in large.items():
            value.const_value = tensor


def _graphs(graphs: Iterable[onnx.GraphProto]) -> Iterator[onnx.GraphProto]:
    for graph in graphs:
        yield graph
        for node in graph.node:
            for attribute in node.attribute:
                yield from _graphs([attribute.g] if attribute.HasField("g") else attribute.graphs)
