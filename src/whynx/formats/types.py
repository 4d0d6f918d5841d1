"""ONNX's value types as onnx_ir's, with the map type that onnx_ir lacks."""

from __future__ import annotations

import onnx
import onnx_ir as ir

_MAP_DOMAIN = "whynx.map"


class MapType(ir.OpaqueType):
    """A map from `key` to `value`.

    To onnx_ir it is an opaque type whose name encodes the map, and `restore_map` undoes that in a protobuf.
    """

    def __init__(self, proto: onnx.TypeProto.Map) -> None:
        super().__init__(domain=_MAP_DOMAIN, name=proto.SerializeToString().hex())
        self.key = ir.DataType(proto.key_type)
        self.value = read_type(proto.value_type)[0]

    def __repr__(self) -> str:
        return type_name(self)


def restore_map(proto: onnx.TypeProto) -> None:
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    if proto.opaque_type.domain == _MAP_DOMAIN:
        proto.map_type.ParseFromString(bytes.fromhex(proto.opaque_type.name))


def read_type(proto: onnx.TypeProto) -> tuple[ir.TypeProtocol | None, ir.Shape | None]:
    """A type and the shape of its tensors. Whatever is left open comes back as None."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as kind:
            tensor = getattr(proto, kind)
            shape = None
            if tensor.HasField("shape"):
                shape = ir.Shape(
                    [_dimension(dim) for dim in tensor.shape.dim],
                    denotations=[text(dim.denotation) or None for dim in tensor.shape.dim],
                    frozen=True,
                )
            if not tensor.elem_type:
                return None, shape
            make = ir.TensorType if kind == "tensor_type" else ir.SparseTensorType
            return make(ir.DataType(tensor.elem_type), denotation=text(proto.denotation) or None), shape
        case "sequence_type" | "optional_type" as kind:
            element, shape = read_type(getattr(proto, kind).elem_type)
            if element is None:
                return None, None
            return (ir.SequenceType if kind == "sequence_type" else ir.OptionalType)(element), shape
        case "map_type":
            return MapType(proto.map_type), None
        case "opaque_type":
            return ir.OpaqueType(domain=proto.opaque_type.domain, name=proto.opaque_type.name), None
    return None, None


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None  # exporters write -1 for "any"
    return text(dim.dim_param) or None


def text(field: str | bytes) -> str:
    """A protobuf string. The parser hands one that is not UTF-8 over as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def type_name(type_: ir.TypeProtocol | None) -> str:
    """A type as the ONNX operator schemas and onnxruntime spell it: `seq(map(int64,tensor(float)))`."""
    match type_:
        case MapType():
            return f"map({type_.key.name.lower()},{type_name(type_.value)})"
        case ir.TensorType():
            return f"tensor({type_.dtype.name.lower()})"
        case ir.SparseTensorType():
            return f"sparse_tensor({type_.dtype.name.lower()})"
        case ir.SequenceType():
            return f"seq({type_name(type_.elem_type)})"
        case ir.OptionalType():
            return f"optional({type_name(type_.elem_type)})"
        case ir.OpaqueType():
            return f"opaque({type_.domain},{type_.name})"
    return "undefined"
