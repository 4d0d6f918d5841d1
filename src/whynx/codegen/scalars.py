"""The types of a single lane."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, repr=False, eq=False)
class Scalar:
    """There is one object for each type."""

    name: str  # as numpy spells it
    kind: Literal["float", "signed", "unsigned", "bool", "address"]
    size: int  # bytes in memory
    ir: str

    def __repr__(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def computed_as(self) -> Scalar:
        """The type that a load gives: 16-bit floats exist only in memory."""
        return f32 if self.is_float and self.size == 2 else self


f16 = Scalar("float16", "float", 2, "half")
bf16 = Scalar("bfloat16", "float", 2, "bfloat")
f32 = Scalar("float32", "float", 4, "float")
f64 = Scalar("float64", "float", 8, "double")
i8, i16, i32, i64 = (Scalar(f"int{8 * size}", "signed", size, f"i{8 * size}") for size in (1, 2, 4, 8))
u8, u16, u32, u64 = (Scalar(f"uint{8 * size}", "unsigned", size, f"i{8 * size}") for size in (1, 2, 4, 8))
boolean = Scalar("bool", "bool", 1, "i1")
address = Scalar("address", "address", 8, "ptr")

SIGNED = {scalar.size: scalar for scalar in (i8, i16, i32, i64)}
UNSIGNED = {scalar.size: scalar for scalar in (u8, u16, u32, u64)}
SCALARS = {
    scalar.name: scalar for scalar in (f16, bf16, f32, f64, boolean, *SIGNED.values(), *UNSIGNED.values())
}


@cache
def scalar_of(dtype: DTypeLike) -> Scalar | None:
    """The lane type of a numpy type, if the language has one."""
    return SCALARS.get(np.dtype(dtype).name)
