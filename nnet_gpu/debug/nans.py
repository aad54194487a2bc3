"""Stopping at the op that first makes a NaN."""

import contextlib
import math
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
            if _any(_is_nan, results):
                how = "was given to" if _any(_is_nan, arguments) else "was made by"
                raise FloatingPointError(f"a NaN {how} {self.place_of(subject, event)}")
            # An infinity that an op is given may well be meant, as in a mask.
            if self.infinity and _any(_is_infinite, results) and not _any(_is_infinite, arguments):
                raise FloatingPointError(f"an infinity was made by {self.place_of(subject, event)}")
        return result


def _is_nan(value: Any) -> Any:
    return value != value


def _is_infinite(value: Any) -> Any:
    return abs(value) == math.inf


def _any(test: Callable[[Any], Any], values: Any) -> bool:
    found = (test(value) for value in map(streams.join, values) if value is not None)
    return any(each.any() if device.is_array(each) else each for each in found)
