"""Element types. They are numpy dtypes: ml_dtypes supplies the narrow ones, and strings are objects."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)


@cache
def dtype_of(code: int) -> DType:
    """The dtype for one of `TensorProto.DataType`'s numbers."""
    return ir.DataType(code).numpy()


@cache
def onnx_type(dtype: DType) -> ir.DataType:
    return ir.DataType.STRING if dtype.kind in "OUS" else ir.DataType.from_numpy(dtype)


def type_name(dtype: DType) -> str:
    """As numpy's users know it: `float32`, `int64`, but `string`."""
    return "string" if dtype.kind in "OUS" else dtype.name


def schema_name(dtype: DType) -> str:
    """As ONNX's schemas spell it: `float`, `double`, `int64`."""
    return onnx_type(dtype).name.lower()


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name
