"""Stopping at the op that first makes a NaN."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnet_gpu import device, streams, tracing
from nnet_gpu.debug.places import Locator


@contextlib.contextmanager
def stop_on_nan(infinity: bool = False) -> Iterator[None]:
    """In this block, an op whose forward or backward gives a NaN raises a FloatingPointError that
    names it, its layer and the line that called it. With `infinity`, so does one that overflows.
    """
    with tracing.observing(NanWatcher(infinity)), np.errstate(all="ignore"):
        yield


class NanWatcher(Locator):
    def __init__(self, infinity: bool) -> None:
        super().__init__()
        self.infinity = infinity

    def watch(self, event: tracing.Event, subject: Any, arguments: Any, run: Callable) -> Any:
        result = run()
        if event in ("forward", "backward"):
            results = result if isinstance(result, tuple | list) else [result]
            if event == "backward":
                results = [
                    r for r, needed in zip(results, subject.needs_grad, strict=False) if needed
                ]
            if found := self._first_fault(results):
                how = "was given to" if self._first_fault(arguments) else "was made by"
                raise FloatingPointError(f"{found} {how} {self.place_of(subject, event)}")
        return result

    def _first_fault(self, values: Any) -> str:
        for value in map(streams.join, values):
            if getattr(getattr(value, "dtype", None), "kind", "") == "f":
                xp = device.module_of(value)
                if xp.isnan(value).any():
                    return "a NaN"
                if self.infinity and not xp.isfinite(value).all():
                    return "an infinity"
        return ""
