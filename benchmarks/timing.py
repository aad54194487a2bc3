"""Timing of several contenders at once."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

WARM_UP_CALLS = 10
ROUNDS = 7


class Contender(NamedTuple):
    step: Callable[[], object]
    wait: Callable[[], object]
    """Returns when all the steps so far are done."""
    memory: object = None
    """What owns the arrays, where `step` is a graph that holds only their addresses."""


def median_microseconds(contenders: dict[str, Contender], calls: int) -> dict[str, float]:
    """They take turns, so that a machine whose speed drifts is equally kind to all."""
    rounds: dict[str, list[float]] = {name: [] for name in contenders}
    for count in [WARM_UP_CALLS] + [calls] * ROUNDS:
        for name, contender in contenders.items():
            start = time.perf_counter()
            for _ in range(count):
                contender.step()
            contender.wait()
            rounds[name].append((time.perf_counter() - start) / count * 1e6)
    return {name: statistics.median(times[1:]) for name, times in rounds.items()}
