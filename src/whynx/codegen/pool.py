"""The Python half of the thread pool: its memory, its threads, and each caller's context."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from whynx.codegen.allocation import aligned_empty
from whynx.codegen.compiler import llvm_lock
from whynx.codegen.interruptions import POLL, Watch
from whynx.codegen.loader import keep_forever, load
from whynx.codegen.routines import Routine, Source
from whynx.codegen.scheduler import MAX_THREADS, RECORD_WORDS, ContextField, PoolField, WorkerField, serve
from whynx.codegen.targets import host_target

SCRATCH_BYTES = 8 << 20  # pages that no kernel touches cost nothing
_SERVE = Source(serve)
_ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)
_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


def entry_point(address: int) -> Callable[[object, object], int]:
    """Loaded code as `function(context.address, address_of_words) -> status`. It releases the GIL."""
    return _ENTRY_POINT(address)


def _records() -> NDArray[np.int64]:
    records = aligned_empty((MAX_THREADS + 1) * RECORD_WORDS * 8).view(np.int64).reshape(-1, RECORD_WORDS)
    records[:] = 0
    return records


def _held_lock() -> int:
    lock: int = _allocate_lock()
    _acquire_lock(lock, 0)
    return lock


class _Pool:
    def __init__(self) -> None:
        self.records = _records()
        keep_forever(self.records)
        self.reset()

    def reset(self) -> None:
        """Forget every worker, as the child of a fork must."""
        self.records[:] = 0
        self.records[0, PoolField.NEVER_RELEASED] = _held_lock()
        self.workers = 0

    def grow(self, workers: int) -> None:
        with llvm_lock, suppress(RuntimeError):  # where no thread can start, callers do all the work
            while self.workers < workers:
                self._start_worker(self.records[self.workers + 1])
                self.workers += 1
                self.records[0, PoolField.WORKERS] = self.workers

    def _start_worker(self, record: NDArray[np.int64]) -> None:
        [code] = load([Routine(_SERVE, {}, host_target())])
        record[WorkerField.LOCK] = _held_lock()
        # Not numpy's memory: its huge pages gain about 1%, and would cost megabytes for every core.
        scratch = np.frombuffer(mmap.mmap(-1, SCRATCH_BYTES, access=mmap.ACCESS_COPY), np.uint8)
        context, words = Context(scratch), (ctypes.c_int64 * 1)(record.ctypes.data)
        thread = threading.Thread(
            target=entry_point(code), args=(context.address, words), name="whynx worker", daemon=True
        )
        thread.start()
        keep_forever((context, words))


class Context:
    """What a kernel knows of the thread that runs it. Hold on to it during the call."""

    def __init__(self, scratch: NDArray[np.uint8]) -> None:
        self._records = _records()
        self._scratch = scratch
        self.address = ctypes.c_void_p.from_param(self._records.ctypes.data)  # converted once, for every call
        self.threads = 1
        self.watch = Watch()
        self.polls = self.watch.polls()
        next(self.polls)
        self._poll = POLL(self.polls.__next__)
        self.inner: Context | None = None
        header = self._records[0]
        header[ContextField.POLL] = ctypes.cast(self._poll, ctypes.c_void_p).value
        header[ContextField.SCRATCH_TOP] = self._scratch.ctypes.data
        header[ContextField.SCRATCH_LIMIT] = self._scratch.ctypes.data + SCRATCH_BYTES
        header[ContextField.THREADS] = 1
        header[ContextField.POOL] = _pool.records.ctypes.data

    def allow(self, threads: int) -> None:
        self.threads = threads
        self._records[0, ContextField.THREADS] = max(1, min(threads, MAX_THREADS))


class _Caller(threading.local):
    context: Context | None = None


_pool = _Pool()
_caller = _Caller()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def thread_context(threads: int = 1) -> Context:
    """This thread's context, set to use that many threads. Ask again before each call into generated code."""
    context = _caller.context
    if context is None:
        context = _caller.context = Context(aligned_empty(SCRATCH_BYTES))
    while context.polls.gi_running:  # type: ignore[attr-defined]
        # A signal's handler has started a run in the middle of a kernel, whose context is still in use.
        context.inner = context.inner or Context(aligned_empty(SCRATCH_BYTES))
        context = context.inner
    if context.threads != threads:
        context.allow(threads)
    if _pool.workers < threads - 1:
        _pool.grow(min(threads, MAX_THREADS) - 1)
    return context
