"""From a trace to object code, for any target."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from whynx.codegen.emitter import Module
from whynx.codegen.routines import Routine
from whynx.codegen.targets import Machine

# Held around all use of LLVM, and across a fork, so that no child inherits a compile half done.
llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release
    )


@cache
def initialise_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def _target_machine(machine: Machine) -> Any:
    initialise_llvm()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small"
    )


def _optimise(parsed: Any, target_machine: Any) -> None:
    """Kernels are vectorised and unrolled by hand, so a few clean-up passes do."""
    with (
        llvm.create_pipeline_tuning_options(speed_level=1) as options,
        llvm.create_pass_builder(target_machine, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, builder)


def compile_module(module: Module, machine: Machine, *, as_assembly: bool = False) -> bytes:
    with llvm_lock:
        target_machine = _target_machine(machine)
        header = f'target triple = "{machine.triple}"\ntarget datalayout = "{target_machine.target_data}"\n'
        with llvm.create_context() as context, llvm.parse_assembly(header + module.text(), context) as parsed:
            parsed.verify()
            _optimise(parsed, target_machine)
            if as_assembly:
                return str(target_machine.emit_assembly(parsed)).encode()
            return bytes(target_machine.emit_object(parsed))


def object_code(routine: Routine) -> bytes:
    """An object file for the routine's target, which need not be this machine."""
    return compile_module(routine.trace(), routine.target.machine)


def assembly(routine: Routine) -> str:
    return compile_module(routine.trace(), routine.target.machine, as_assembly=True).decode()
