"""What every kernel's tests need: guard pages, each target's tiling, and code for other targets."""

import ctypes
import itertools
import mmap
import re
import struct
import sys

import numpy as np
import pytest

import whynx.codegen as cg
from whynx.runtime.cpu import runs_here
from whynx.runtime.elf import load
from whynx.runtime.imports import IMPORTS

TILINGS = {"host": cg.host_target(), **{each.name: each.on_host() for each in (cg.AVX512, cg.NEON)}}
if cg.host_target().name != "avx2":
    TILINGS["avx2"] = cg.AVX2.on_host()

_PRIVATE = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
_sides = itertools.cycle(["end", "end", "start"])


@pytest.fixture(params=TILINGS)
def every_tiling(request):
    """Runs a test with the host's own code, and with other targets' tilings and generic twins."""
    with cg.use_target(TILINGS[request.param]):
        yield TILINGS[request.param]


@pytest.fixture(params=[*TILINGS, "real avx2"])
def every_integer_target(request):
    """As `every_tiling`, and also with AVX2's own instructions, whose sums of pairs can saturate."""
    chosen = TILINGS.get(request.param, cg.AVX2)
    if not runs_here(chosen.spec):
        pytest.skip("this processor lacks AVX2")
    with cg.use_target(chosen):
        yield chosen


def guarded(array, side=None):
    """A contiguous copy between two pages that crash on any access.

    It can touch only one of them exactly. Unless told which, successive buffers take turns.
    """
    array = np.asarray(array)
    page = mmap.PAGESIZE
    inner = -(-array.nbytes // page) * page
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * page, **_PRIVATE), np.uint8)
    block[:] = 0xFF  # NaN as a float, so that a stray read in the slack shows too
    for offset in (0, page + inner):
        place = ctypes.c_void_p(block.ctypes.data + offset), ctypes.c_size_t(page)
        if sys.platform == "win32":
            assert ctypes.windll.kernel32.VirtualProtect(*place, 1, ctypes.byref(ctypes.c_uint32()))
        else:
            assert ctypes.CDLL(None).mprotect(*place, 0) == 0
    start = page if (side or next(_sides)) == "start" else page + inner - array.nbytes
    copy = np.ndarray(array.shape, array.dtype, block, start)
    copy[...] = array
    return copy


def guarded_empty(shape, dtype=np.float32):
    """A guarded output, full of NaN or -1."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return guarded(np.full(size, 0xFF, np.uint8)).view(dtype).reshape(shape)


def element_strides(array):
    return tuple(stride // array.itemsize for stride in array.strides)


def undefined_symbols(elf):
    (table_offset,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [struct.unpack_from("<IIQQQQIIQQ", elf, table_offset + 64 * i) for i in range(count)]
    [(_, _, _, _, offset, size, link, *_)] = [section for section in sections if section[1] == 2]
    names = elf[sections[link][4] :]
    symbols = struct.iter_unpack("<IBBHQQ", elf[offset : offset + size])
    return {
        names[name : names.index(0, name)].decode() for name, _, _, home, _, _ in symbols if name and not home
    }


def assert_compiles_everywhere(specialise):
    """`specialise()` compiles for each instruction set, imports only listed symbols, and can be loaded."""
    for target in (cg.AVX512, cg.AVX2, cg.NEON):
        with cg.use_target(target):
            pending = [specialise()]
        while pending:
            routine = pending.pop()
            callees = routine.trace().callees
            pending += [callee for callee in callees.values() if callee not in _checked]
            _checked.update(callees.values())
            code = cg.object_code(routine)
            assert undefined_symbols(code) <= {*IMPORTS, *callees}
            load(code, routine.symbol, lambda name: 0)


_PRODUCTS = re.compile(r"vfn?madd|vpdp|vpmadd|vdpbf16|bfdot|fmla|[su]dot|[su]mlal|mmla")
_VECTOR_ON_STACK = re.compile(r"%[yz]mm\d+, -?\d*\(%rsp\)|\(%rsp\)\S*, %[yz]mm|\bq\d+, \[(sp|x29)")


def basic_blocks(routine):
    return re.split(r"\n\.LBB", cg.assembly(routine))


def spills_in_hottest_block(routine):
    """How often the block with the most multiplications moves a vector to or from the stack."""
    hottest = max(basic_blocks(routine), key=lambda block: len(_PRODUCTS.findall(block)))
    return len(_VECTOR_ON_STACK.findall(hottest))


_checked = set()
