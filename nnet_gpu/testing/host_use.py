"""NumPy arrays that notice being used in ways that CuPy refuses while a graph is recorded."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from nnet_gpu import tracing

report: ContextVar[Callable[[str], None] | None] = ContextVar("report", default=None)

READS_A_VALUE = (
    "reads a value on the host. Keep it in a tensor or an array, and choose with where, not if"
)
USES_A_MASK = "picks by a mask or by value, which the host must count. Use where"
SENDS_AN_ARRAY = (
    "sends an array or a list from the host. Make it once, as an nn.Buffer in __init__, or make it "
    "on the device, with ops.zeros, ops.arange, ops.rand and the like"
)
USES_CUBLAS = "multiplies raw matrices, which needs cuBLAS. Use @ or ops.linear on tensors"

REFUSED_FUNCTIONS = {
    **dict.fromkeys(["dot", "einsum", "inner", "matmul", "tensordot"], USES_CUBLAS),
    **dict.fromkeys(["argwhere", "bincount", "flatnonzero", "nonzero", "unique"], USES_A_MASK),
    **dict.fromkeys(["allclose", "array_equal"], READS_A_VALUE),
}


def _notice(hazard: str | None) -> None:
    """Only in the user's code: where the engine does these things, it has a kernel for a GPU."""
    if hazard and (tell := report.get()) and not tracing.is_library(sys._getframe(2)):
        tell(hazard)


def _hazard_of_key(key: Any) -> str | None:
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list):
            return SENDS_AN_ARRAY
        if isinstance(part, np.ndarray) and part.dtype == bool:
            return USES_A_MASK
    return None


def _hazard_of_call(name: str, args: Any) -> str | None:
    if name in ("array", "asarray") and not isinstance(args[0], Watched) and np.ndim(args[0]):
        return SENDS_AN_ARRAY
    return USES_A_MASK if name == "where" and len(args) == 1 else REFUSED_FUNCTIONS.get(name)


def _noticing(name: str, hazard: str) -> Callable[..., Any]:
    def method(self: np.ndarray, *arguments: Any) -> Any:
        _notice(hazard)
        return getattr(np.ndarray, name)(self, *arguments)

    return method


class Watched(np.ndarray):
    """Stands for an array on a GPU. What is computed from one is one too."""

    def __getitem__(self, key: Any) -> Any:
        _notice(_hazard_of_key(key))
        return watched(super().__getitem__(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        _notice(_hazard_of_key(key))
        super().__setitem__(key, value)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        _notice(_hazard_of_call(function.__name__, args))
        return watched(super().__array_function__(function, types, args, kwargs))


for _name in ("__bool__", "__float__", "__int__", "item", "tolist"):
    setattr(Watched, _name, _noticing(_name, READS_A_VALUE))
for _name in ("__matmul__", "__rmatmul__", "dot"):
    setattr(Watched, _name, _noticing(_name, USES_CUBLAS))


class WatchedNumpy:
    """Stands for CuPy, as an op's `xp`."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if not callable(found) or isinstance(found, type):
            return found

        def function(*args: Any, **kwargs: Any) -> Any:
            _notice(_hazard_of_call(name, args))
            return watched(found(*args, **kwargs))

        vars(function).update({m: getattr(found, m) for m in ("at", "reduce") if hasattr(found, m)})
        return function


def watched(value: Any) -> Any:
    return np.asarray(value).view(Watched) if isinstance(value, np.ndarray | np.generic) else value
