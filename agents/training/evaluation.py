"""Playing whole games to score a policy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envs.vector import VectorEnv, idle_action

MOST_ENVS = 16
"""Fixed, so that the scores do not depend on the machine."""

MOST_STEPS = 10_000
"""For a Gymnasium env with no time limit, in which a greedy policy could circle for ever."""


class Policy(NamedTuple):
    act: Callable[[], np.ndarray]
    see: Callable[[np.ndarray], object]


def play(
    envs: VectorEnv, count: int, policy: Policy, episodes: int, give_up: Callable[[], bool] = bool
) -> list[float]:
    """Env i plays games i, i + count and so on. Taking the first to end would favour short ones."""
    returns = [0.0] * episodes
    playing = np.arange(count)
    while (playing < episodes).any():
        if give_up():
            return []
        actions = np.array(policy.act())
        actions[playing >= episodes] = idle_action(actions)
        envs.send(actions)
        step = envs.receive()
        policy.see(step)
        for env in np.flatnonzero(step["restarted"]):
            returns[playing[env]] = float(step["score"][env])
            playing[env] += count
    return returns
