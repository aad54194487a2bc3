"""The one training loop."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from agents.training.callbacks import Callback, Episode
from envs.vector import VectorEnv

if TYPE_CHECKING:
    from agents.agent import Agent


def train(agent: Agent, envs: VectorEnv, goal: int, callbacks: list[Callback]) -> None:
    """The agent learns while the envs step, but in an order that never depends on timing."""
    with contextlib.ExitStack() as ending:
        for callback in callbacks:
            callback.on_start(agent)
            ending.callback(callback.on_end, agent)
        while agent.steps < goal:
            envs.send(agent._act())
            agent._improve()
            step = envs.receive()
            agent._observe(step)
            agent.steps += len(step)
            for env in np.flatnonzero(step["restarted"]).tolist():
                score, length = step[env][["score", "length"]].item()
                for callback in callbacks:
                    callback.on_episode(agent, Episode(agent.steps, env, score, length))
            for callback in callbacks:
                callback.on_step(agent)


def crossings(before: int, after: int, period: int) -> int:
    """How many multiples of `period` a count passes or reaches. A period of 0 has none."""
    return after // period - before // period if period else 0
