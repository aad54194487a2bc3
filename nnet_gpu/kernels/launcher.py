"""Compiles and launches kernels. Every launch of ours goes through `launch`."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from nnet_gpu import device, tracing
from nnet_gpu.device import Array

P = ParamSpec("P")
R = TypeVar("R")

BLOCK = 256
"""Threads in a block, as in common.cuh."""

VECTOR_BYTES = 16
"""The widest load of one thread. Its address must be a multiple of this."""

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}


class Twins(Generic[P, R]):
    """A function with a NumPy body and a GPU body. Its first argument picks between them."""

    def __init__(self, on_cpu: Callable[P, R]) -> None:
        functools.update_wrapper(self, on_cpu)
        self._on_cpu = on_cpu
        self._name = f"{on_cpu.__module__.rpartition('.')[2]}.{on_cpu.__name__}"

    def on_gpu(self, body: Callable[P, R]) -> None:
        self._on_gpu = body

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if device.on_gpu(args[0]):
            return self._on_gpu(*args, **kwargs)
        if not tracing.observers.get():
            return self._on_cpu(*args, **kwargs)
        return tracing.call("kernel", self._name, functools.partial(self._on_cpu, **kwargs), *args)


def launch(
    source: Path,
    name: str,
    blocks: int,
    args: Sequence[Any],
    threads: int = BLOCK,
    **constants: Any,
) -> None:
    """Run the kernel `name` of `source` on the current stream, compiled for `constants`.

    `args` are contiguous arrays, NumPy scalars, or None for a null pointer. A constant that is a
    number becomes a constexpr, a dtype a type alias, and a string or a tuple a macro.
    """
    if blocks:
        preamble = "".join(_declare(*constant) for constant in constants.items())
        pointers = tuple(np.uint64(0) if arg is None else arg for arg in args)
        kernel, label = _kernel(source, name, preamble), constants.get("PASS", "")
        label = f"{source.stem}.{name} {label}".rstrip()
        tracing.call("kernel", label, kernel, (blocks,), (threads,), pointers)


@functools.cache
def _kernel(source: Path, name: str, preamble: str) -> Any:
    import cupy

    return cupy.RawKernel(preamble + _with_includes(source), name, options=("--std=c++17",))


def _with_includes(source: Path) -> str:
    """Headers are pasted in, so that editing one also renews CuPy's cache of compiled kernels."""
    return re.sub(
        r'^#include "(.+)"$',
        lambda include: _with_includes(_header(include[1], source)),
        source.read_text(encoding="utf-8"),
        flags=re.MULTILINE,
    )


def _header(name: str, source: Path) -> Path:
    """Beside the file that includes it, or else among the engine's."""
    beside = source.parent / name
    return beside if beside.exists() else Path(__file__).with_name(name)


def _declare(name: str, value: Any) -> str:
    if isinstance(value, np.dtype):
        if value.name not in _C_TYPES:
            raise TypeError(f"the GPU kernels do not take {value}. Convert it to float32.")
        return f"using {name} = {_C_TYPES[value.name]};\n"
    if isinstance(value, str):
        return f"#define {name} {value}\n"
    if isinstance(value, tuple):
        return f"#define {name} {', '.join(map(str, value))}\n"
    return f"constexpr auto {name} = {str(value).lower()};\n"


def blocks_for(count: int, per_block: int = BLOCK) -> int:
    return math.ceil(count / per_block)


def packed(array: Array, dtype: Any = None) -> Array:
    """`array` as kernels need it: contiguous, aligned for the widest load, and of `dtype`."""
    array = array.astype(dtype or array.dtype, order="C", copy=False)
    return array.copy() if array.data.ptr % VECTOR_BYTES else array


def offset_type(size: int) -> np.dtype:
    """What can index so many elements. Arithmetic on 32 bits is much the quicker."""
    return np.dtype(np.uint32 if size < 2**31 else np.uint64)


def as_floats(array: Array) -> Array:
    return array.astype(float_type(array), copy=False)


def float_type(*arrays: Array | None) -> np.dtype:
    """float64 if any of the arrays is, and else float32."""
    for array in arrays:
        if getattr(array, "dtype", FLOAT32) == FLOAT64:
            return FLOAT64
    return FLOAT32
