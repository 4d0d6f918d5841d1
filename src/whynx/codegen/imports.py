"""Everything outside itself that generated code may call."""

from __future__ import annotations

import ctypes
import sys

from whynx.codegen.control import loop
from whynx.codegen.emitter import current
from whynx.codegen.memory import local
from whynx.codegen.scalars import f32, i32, i64
from whynx.codegen.targets import target
from whynx.codegen.values import Value, call_symbol, constant, unify

_CLOCK = "PyTime_MonotonicRaw" if sys.version_info >= (3, 13) else "_PyTime_GetMonotonicClock"
# These exist wherever CPython does, and need no GIL.
_PYTHON = ("PyThread_acquire_lock_timed", "PyThread_release_lock", _CLOCK)
_MATH_NAMES = (
    *("exp", "expm1", "log", "log1p", "pow", "erf", "erfc", "fmod", "floor", "ceil", "trunc", "rint"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_MATH = tuple(name + suffix for name in _MATH_NAMES for suffix in ("", "f"))
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
IMPORTS = (*_PYTHON, *_MATH, _YIELD)


def import_addresses() -> dict[str, int]:
    c_library, system = map(
        ctypes.CDLL, ("ucrtbase", "kernel32") if sys.platform == "win32" else (None, None)
    )
    homes = {**dict.fromkeys(_PYTHON, ctypes.pythonapi), **dict.fromkeys(_MATH, c_library), _YIELD: system}
    functions = {name: getattr(home, name) for name, home in homes.items()}
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}


def c_math(name: str, *operands: Value) -> Value:
    """A function of the C library, lane by lane: accurate everywhere, and slow."""
    if name not in _MATH_NAMES:
        raise NameError(f"generated code may not import {name}")
    values = unify(*operands)
    scalar, lanes = values[0].scalar, values[0].lanes
    staged = [local(scalar, lanes) for _ in values]
    for place, value in zip(staged, values):
        place.store(0, value)
    symbol = name + "f" if scalar == f32 else name
    for lane in loop(lanes):
        staged[0][lane] = call_symbol(symbol, scalar, 1, *(place[lane] for place in staged))
    return staged[0].load(lanes=lanes)


def clock() -> Value:
    """Nanoseconds on the clock of `time.monotonic_ns`. A reading costs some tens of them."""
    if _CLOCK.startswith("_"):
        return call_symbol(_CLOCK, i64, 1)
    reading = local(i64, 1)
    call_symbol(_CLOCK, i32, 1, reading.raw)
    return reading[0]


def yield_core() -> None:
    """Let another thread run, if one is waiting for this core."""
    call_symbol(_YIELD, i32, 1)


def pause() -> None:
    """Tell the core that this is a spin loop."""
    if target().machine.triple.startswith("x86_64"):
        call_symbol("llvm.x86.sse2.pause", None, 1)
    elif target().has("neon"):
        call_symbol("llvm.aarch64.hint", None, 1, constant(1, i32))
    else:
        current().emit("fence seq_cst")
