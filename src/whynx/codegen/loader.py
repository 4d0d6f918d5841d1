"""Puts routines in memory, from the cache or by compiling them. Loaded code stays for the process's life."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from whynx.codegen import cache
from whynx.codegen.compiler import compilers, initialise_llvm, llvm_lock
from whynx.codegen.imports import import_addresses
from whynx.codegen.routines import Routine
from whynx.codegen.targets import host_target


@dataclass
class LoadCounts:
    """How this process came by its machine code."""

    compiled: int = 0
    cached: int = 0


load_counts = LoadCounts()
_addresses: dict[str, int] = {}
_libraries = itertools.count()


def load(routines: Iterable[Routine]) -> list[int]:
    """The address of each routine's code."""
    routines = list(routines)
    if any(routine.symbol not in _addresses for routine in routines):
        with llvm_lock:
            if missing := [routine for routine in routines if not _load_saved(_on_host(routine).symbol)]:
                _compile(missing)
    return [_addresses[routine.symbol] for routine in routines]


def _on_host(routine: Routine) -> Routine:
    if routine.target.machine != host_target().machine:
        raise ValueError(f"{routine} is for another machine: specialise it for target.on_host()")
    return routine


def _compile(routines: Iterable[Routine]) -> None:
    """Trace here while other threads compile. Each routine is linked after those that it calls."""
    started: dict[Routine, tuple[tuple[str, ...], Callable[[], bytes]]] = {}

    def trace(routine: Routine) -> None:
        if routine not in started and not _load_saved(_on_host(routine).symbol):
            module = routine.trace()
            for callee in module.callees.values():
                trace(callee)
            started[routine] = tuple(module.callees), start(module, routine.target.machine)

    with compilers() as start:
        for routine in routines:
            trace(routine)
        for routine, (callees, finish) in started.items():
            entry = cache.Entry(callees, finish())
            _link(routine.symbol, entry)
            load_counts.compiled += 1
            if routine.source.is_saved:
                cache.write(routine.symbol, entry)


def _load_saved(symbol: str) -> bool:
    if symbol in _addresses:
        return True
    entry = cache.read(symbol)
    if entry is None or not all(map(_load_saved, entry.callees)):
        return False
    _link(symbol, entry)
    load_counts.cached += 1
    return True


@functools.cache
def _jit() -> Any:
    initialise_llvm()
    # JITLink keeps an object's sections together, which the small code model needs.
    jit = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
    imports = llvm.JITLibraryBuilder()
    for name, address in import_addresses().items():
        imports.import_symbol(name, address)
    imports.link(jit, "imports").detach()
    keep_forever(jit)
    return jit


def _link(symbol: str, entry: cache.Entry) -> None:
    builder = (
        llvm.JITLibraryBuilder().add_object_img(entry.code).add_jit_library("imports").export_symbol(symbol)
    )
    for callee in entry.callees:
        builder.import_symbol(callee, _addresses[callee])
    library = builder.link(_jit(), f"library{next(_libraries)}")
    library.detach()  # never unloaded: a worker may be inside it when the interpreter exits
    _addresses[symbol] = library[symbol]


def keep_forever(thing: object) -> None:
    """Keep something that workers use alive through the interpreter's exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
