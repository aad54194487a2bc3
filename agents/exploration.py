"""Epsilon-greedy exploration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class EpsilonSchedule:
    """After `delay` steps, falls from `start` to `end` in `steps`. Then, if `final_steps` is not 0,
    it goes on down to `final` in a straight line. A constant schedule stays at `end`.
    """

    kind: str
    start: float
    end: float
    steps: int
    delay: int = 0
    final: float = 0.0
    final_steps: int = 0

    def __post_init__(self) -> None:
        if self.kind != "constant" and self.end > self.start:
            raise ValueError(
                f"epsilon would rise from {self.start} to {self.end}. "
                "Set --epsilon-end no higher than --epsilon-start."
            )
        if self.kind == "exponential" and self.end == 0:
            raise ValueError("an exponential decay never reaches 0. Set --epsilon-end above it.")
        if self.final_steps and self.final > self.end:
            raise ValueError(
                f"the second decay would rise from {self.end} to {self.final}. "
                "Set --epsilon-final no higher than --epsilon-end."
            )
        if self.final and not self.final_steps:
            raise ValueError("--epsilon-final needs --epsilon-final-steps, the steps to get there.")

    def __call__(self, step: int) -> float:
        step -= self.delay
        if self.kind == "constant":
            return self.end
        if step < 0:
            return self.start
        if step >= self.steps:
            late = (step - self.steps) / self.final_steps if self.final_steps else 0
            return max(self.end + (self.final - self.end) * late, self.final)
        if self.kind == "exponential":
            return self.start * (self.end / self.start) ** (step / self.steps)
        return self.start + (self.end - self.start) * step / self.steps


def epsilon_greedy(
    q_values: Callable[[], np.ndarray],
    envs: int,
    actions: int,
    epsilon: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """An action for each environment. The network is not asked if all of them explore."""
    exploring, random_actions = rng.random(envs) < epsilon, rng.integers(actions, size=envs)
    if exploring.all():
        return random_actions
    return np.where(exploring, random_actions, q_values().argmax(axis=-1))
