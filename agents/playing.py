"""Playing one game after another, and keeping all that happens."""

from __future__ import annotations

import contextlib
import copy
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from agents.training.evaluation import MOST_STEPS

if TYPE_CHECKING:
    from agents.agent import Agent


@dataclass
class History:
    """One game, in the env's own terms. There is one observation more than there are actions."""

    observations: list[Any] = field(repr=False)
    actions: list[Any] = field(default_factory=list, repr=False)
    rewards: list[float] = field(default_factory=list, repr=False)
    score: float = 0.0
    terminated: bool = False
    truncated: bool = False

    def __len__(self) -> int:
        return len(self.actions)


def play(
    agent: Agent,
    deterministic: bool,
    seed: int | None,
    episodes: float = math.inf,
    steps: float = math.inf,
) -> list[History]:
    if min(episodes, steps) < 0:
        raise ValueError(
            f"cannot play {min(episodes, steps)} steps or episodes. Ask for 0 or more."
        )
    rng = np.random.default_rng(agent.config.seed if seed is None else seed)
    games: list[History] = []
    with contextlib.closing(agent.task.make_for_whole_games(MOST_STEPS)) as env:
        while len(games) < episodes and steps > 0:
            first, _ = env.reset(seed=int(rng.integers(2**31)))
            games.append(game := History([copy.deepcopy(first)]))
            while steps > 0 and not (game.terminated or game.truncated):
                game.actions.append(agent._predict(game.observations[-1], rng, not deterministic))
                observation, reward, terminated, truncated, _ = env.step(game.actions[-1])
                game.observations.append(copy.deepcopy(observation))  # An env may reuse it.
                game.rewards.append(float(reward))
                game.score += float(reward)
                game.terminated, game.truncated, steps = (
                    bool(terminated),
                    bool(truncated),
                    steps - 1,
                )
    return games
