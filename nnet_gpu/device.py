"""Where arrays live: on the CPU as NumPy arrays, or on a GPU as CuPy arrays."""

import contextlib
import ctypes
import functools
import importlib.metadata
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from nnet_gpu import shell

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""


class DeviceError(RuntimeError):
    """The device that was asked for cannot be used."""


@dataclass(frozen=True)
class Device:
    name: str
    xp: ModuleType
    index: int = -1
    model: str = ""
    multiprocessors: int = 0
    tensor_cores: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.xp is not np


CPU = Device("cpu", np)
_current: Device | None = None


def set_device(name: str) -> None:
    """Choose where new tensors live: "auto" (a GPU if one works), "cpu", "cuda" or "cuda:1"."""
    _select(find(name))


def current() -> Device:
    return _current or _select(find("auto"))


@contextlib.contextmanager
def using(device: Device) -> Iterator[None]:
    global _current
    before = _current
    _select(device)
    try:
        yield
    finally:
        _current = before and _select(before)


def _select(device: Device) -> Device:
    global _current
    if device.is_gpu:
        device.xp.cuda.Device(device.index).use()
    else:
        _keep_freed_memory()
    _current = device
    return device


@functools.cache
def _keep_freed_memory() -> None:
    """Have glibc reuse freed arrays, as CuPy's pool does on a GPU.

    Left alone it hands them back to the system, and faulting them in again on every step takes
    about as long as the arithmetic.
    """
    trim_threshold, mmap_threshold = -1, -3  # The options' numbers in malloc.h.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 << 20)  # The most that it allows.
        mallopt(trim_threshold, 512 << 20)


def find(name: str) -> Device:
    spelled = name.strip().lower()
    if spelled == "cpu":
        return CPU
    if spelled == "auto":
        return CPU if why_no_gpu(0) else gpu(0)
    match = re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?", spelled)
    if not match:
        raise DeviceError(f"unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    index = int(match[1] or 0)
    if reason := why_no_gpu(index):
        raise DeviceError(f"{spelled} cannot be used (cpu can): {reason}")
    return gpu(index)


@functools.cache
def gpu(index: int) -> Device:
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(index)
    return Device(
        f"cuda:{index}",
        cupy,
        index,
        model=card["name"].decode(),
        multiprocessors=card["multiProcessorCount"],
        tensor_cores=card["major"] >= 8,
    )


@functools.cache
def why_no_gpu(index: int) -> str | None:
    """What stands in the way of a GPU and how to remove it, or None if it works."""
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            return f"this machine has only {', '.join(f'cuda:{i}' for i in range(count))}."
        # CuPy imports with no driver and no compiler, so only running a kernel proves anything.
        with cupy.cuda.Device(index):
            (cupy.arange(2) + 1).get()
    except Exception as error:
        return _explain(error) if _has_nvidia_driver() else "no NVIDIA GPU was found."
    return None


def _explain(error: Exception) -> str:
    install = shell.pip("install")
    # CUDA 12 runs on newer drivers too, and on cards that CUDA 13 has dropped.
    major = 13 if any(importlib.metadata.distributions(name="cupy-cuda13x")) else 12
    libraries = f'"cuda-toolkit[cudart,nvrtc]=={major}.*"'
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return (
            f"there is an NVIDIA driver, but no CuPy. Run:\n{install} cupy-cuda{major}x {libraries}"
        )
    if re.search("nvrtc|header", str(error), re.IGNORECASE):
        return f"CuPy lacks CUDA's compiler or headers. Run:\n{install} {libraries}"
    return f"CuPy cannot use the GPU ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return shutil.which("nvidia-smi") is not None
    return True


def on_gpu(value: object) -> bool:
    kind: type = type(value)
    return kind is not np.ndarray and _is_cuda(kind)


@functools.lru_cache(256)
def _is_cuda(kind: type) -> bool:
    """Remembered, because `hasattr` is slow to say no."""
    return hasattr(kind, "__cuda_array_interface__")


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or on_gpu(value)


def module_of(array: Array) -> ModuleType:
    return np if type(array) is np.ndarray or not on_gpu(array) else sys.modules["cupy"]


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_gpu(array) else np.asarray(array)


def to_module(xp: ModuleType, array: Any, dtype: Any = None) -> Array:
    """`array` as an array of `xp`, copied only if it has to be."""
    return np.asarray(to_host(array), dtype) if xp is np else xp.asarray(array, dtype)


def copy_into(destination: Array, source: Any) -> None:
    """Overwrite an array of either backend with values from either."""
    if type(destination) is type(source) is np.ndarray:
        destination[...] = source
    elif on_gpu(destination) and isinstance(source, np.ndarray) and destination.flags.c_contiguous:
        destination.set(np.asarray(source, destination.dtype, order="C"))
    else:
        destination[...] = to_module(module_of(destination), source, destination.dtype)
