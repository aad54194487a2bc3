"""Hooks into the training loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from agents.agent import Agent


class Episode(NamedTuple):
    """A whole game, which ended in environment `env` when the agent had taken `step` steps."""

    step: int
    env: int
    score: float
    length: int


class Callback:
    """Override what you need, and pass it to `agent.learn(callbacks=[...])`."""

    def on_start(self, agent: Agent) -> None:
        """The envs are ready, and about to step."""

    def on_episode(self, agent: Agent, episode: Episode) -> None:
        """A game has ended."""

    def on_step(self, agent: Agent) -> None:
        """All the envs have taken a step."""

    def on_end(self, agent: Agent) -> None:
        """Training has stopped, for whatever reason."""
