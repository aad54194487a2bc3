"""Builds CUDA C with g++, and runs it."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.simulated_cupy import streams
from tests.simulated_cupy.arrays import ndarray

HERE = Path(__file__).parent
FAULTS = {1: "threads wait at different barriers", 2: "a copy's address is null or misaligned"}

folder = Path(tempfile.gettempdir())
"""Where libraries are built. The fixture points it at pytest's cache."""


@functools.cache
def _load(source, *options):
    digest = hashlib.sha256(repr((source, options)).encode()).hexdigest()[:24]
    library = folder / f"{digest}.so"
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-w", *options, "-o", partial]
        subprocess.run([*command, "-xc++", "-"], input=source.encode(), check=True)
        partial.replace(library)
    return ctypes.CDLL(str(library), os.RTLD_GLOBAL if "-O2" in options else os.RTLD_LOCAL)


@functools.cache
def _build(code, name):
    _load((HERE / "runtime.cpp").read_text(), "-O2")
    entries = f"""
    #pragma GCC visibility push(default)
    extern "C" const char* parameters() {{ return describe({name}); }}
    extern "C" int launch(void** args, unsigned blocks, unsigned threads) {{
      return run_grid([](void** args) {{ invoke({name}, args); }}, args, blocks, threads);
    }}"""
    # Hidden, or two builds of one template would share their __shared__ arrays.
    source = (
        (HERE / "cuda.h").read_text() + "#pragma GCC visibility push(hidden)\n" + code + entries
    )
    library = _load(source, "-O1", "-fno-strict-aliasing", "-fno-gnu-unique")
    library.parameters.restype = ctypes.c_char_p
    return library


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        library = _build(self.code, self.name)
        letters, sizes = library.parameters().decode().split()
        arrays, cells = {"r": [], "w": []}, []
        for arg, letter, size in zip(args, letters, sizes, strict=True):
            if isinstance(arg, ndarray):
                assert arg.flags.c_contiguous, f"{self.name} got an array that is not contiguous"
                arrays[letter].append(arg)
                arg = np.uint64(arg.data.ptr)
            assert isinstance(arg, np.generic), f"{self.name} got a {type(arg)}"
            assert (arg.itemsize, arg.dtype.kind == "f") == (int(size), letter == "f")
            cells.append(np.array(arg))

        def run():
            pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            fault = library.launch(pointers, *grid, *block)
            assert not fault, f"in {self.name}, {FAULTS[fault]}"
            guards = [guard for array in arrays["w"] for guard in array.guards]
            assert all((guard == 0xFF).all() for guard in guards), (
                f"{self.name} wrote out of bounds"
            )

        reads, writes = ([array.values for array in arrays[letter]] for letter in "rw")
        streams.submit(self.name, run, reads, writes)
