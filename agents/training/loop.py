"""The one training loop."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from agents.errors import DivergedError
from agents.training.callbacks import Callbacks, Episode, Metrics
from envs.vector import VectorEnv

if TYPE_CHECKING:
    from agents.agent import Agent

RECENT_GAMES = 20


def train(agent: Agent, envs: VectorEnv, callbacks: Callbacks) -> None:
    """The agent learns while the envs step, but in an order that never depends on timing."""
    watch = agent.stopwatch
    watch.start()
    while not agent.is_done:
        envs.send(agent._act())
        watch.lap("acting")
        metrics: Metrics = {}
        for metrics in agent._improve():
            agent.updates += 1
            watch.lap("updates")
            callbacks.call("on_update", agent, metrics)
            watch.lap("callbacks")
        step = envs.receive()
        watch.lap("environments")
        agent._observe(step)
        agent.steps += len(step)
        _require_finite(metrics)  # Storing the step has waited for the GPU already.
        watch.lap("storing")
        for env in np.flatnonzero(step["restarted"]).tolist():
            score, length = step[env][["score", "length"]].item()
            agent.recent_returns = [*agent.recent_returns, score][-RECENT_GAMES:]
            callbacks.call("on_episode", agent, Episode(agent.steps, env, score, length))
        callbacks.call("on_step", agent)
        watch.lap("callbacks")


def _require_finite(metrics: Metrics) -> None:
    for name, value in metrics.items():
        if name.endswith("loss") and not math.isfinite(value.item()):
            raise DivergedError("the loss")


def crossings(before: int, after: int, period: int) -> int:
    """How many multiples of `period` a count passes or reaches. A period of 0 has none."""
    return after // period - before // period if period else 0
