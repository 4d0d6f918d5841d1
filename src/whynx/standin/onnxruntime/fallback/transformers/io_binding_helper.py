"""Conversions between the type names of a session, numpy and PyTorch."""

import importlib
from typing import Any

import numpy as np
import onnx_ir as ir


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        name = ort_type.removeprefix("tensor(").removesuffix(")").upper()
        if name not in ir.DataType.__members__:
            raise ValueError(f"{ort_type} is not the type of a tensor")
        return int(ir.DataType[name])

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return ir.DataType(TypeHelper.ort_type_to_onnx_type(ort_type)).numpy().type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: Any) -> dict[str, int]:
        return _by_name(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        return _by_name(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: Any) -> dict[str, Any]:
        return _by_name(ort_session, TypeHelper.ort_type_to_torch_type)


def _type_of(arguments: Any, name: str) -> str:
    for argument in arguments:
        if argument.name == name:
            return str(argument.type)
    raise ValueError(f"the model has no {name!r} there")


def _by_name(session: Any, convert: Any) -> dict[str, Any]:
    return {item.name: convert(item.type) for item in (*session.get_inputs(), *session.get_outputs())}
