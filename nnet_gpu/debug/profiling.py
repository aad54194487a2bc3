"""Where the time goes, by op and by kernel."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from nnet_gpu import device, tracing


@contextlib.contextmanager
def profile() -> Iterator["Profile"]:
    """Time every op and kernel of a block. Print the result for its two tables.

    On a GPU the launches run one after another, not as a graph, so the table of kernels says what
    each costs, and the ops' times include Python's. Run the work once before, to compile it.
    """
    result = Profile()
    with tracing.observing(result):
        yield result


@dataclass
class Cost:
    calls: int = 0
    seconds: float = 0.0


class Profile:
    def __init__(self) -> None:
        self.ops: dict[str, Cost] = {}
        self.kernels: dict[str, Cost] = {}
        self._in_kernel = False

    def __call__(self, event: tracing.Event, subject: Any, arguments: Any, run: Callable) -> Any:
        if event == "kernel" and not self._in_kernel:  # One NumPy twin may call another.
            cost = self.kernels.setdefault(subject, Cost())
        elif event in ("forward", "backward", "step"):
            cost = self.ops.setdefault(f"{type(subject).__name__}.{event}", Cost())
        else:
            return run()
        self._in_kernel = event == "kernel"
        try:
            result, seconds = _timed(run)
        finally:
            self._in_kernel = False
        cost.calls += 1
        cost.seconds += seconds
        return result

    def __str__(self) -> str:
        return f"{_table('op', self.ops)}\n\n{_table('kernel', self.kernels)}"


def _timed(run: Callable[[], Any]) -> tuple[Any, float]:
    if not device.current().is_gpu:
        start = time.perf_counter()
        return run(), time.perf_counter() - start
    cuda = device.current().xp.cuda
    started, result = cuda.get_current_stream().record(), run()
    ended = cuda.get_current_stream().record()
    ended.synchronize()
    return result, cuda.get_elapsed_time(started, ended) / 1000


def _table(title: str, costs: dict[str, Cost]) -> str:
    total = sum(cost.seconds for cost in costs.values()) or 1
    width = max(map(len, [title, *costs]))
    lines = [f"{title:<{width}}  calls   total ms  µs a call  share"]
    for name, cost in sorted(costs.items(), key=lambda item: -item[1].seconds):
        lines.append(
            f"{name:<{width}}  {cost.calls:5}  {cost.seconds * 1e3:9.3f}  "
            f"{cost.seconds / cost.calls * 1e6:9.1f}  {cost.seconds / total:5.0%}"
        )
    return "\n".join(lines)
