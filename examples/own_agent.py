"""An agent of your own: Expected SARSA with a network, learning from each step as it comes.

python examples/own_agent.py
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import agents
import nnet_gpu as nn
from replay import Step

EPSILON = 0.1


class ExpectedSarsa(agents.NetworkAgent):
    """Q(s, a) moves towards r + γ times what the exploring policy expects of Q(s′, ·)."""

    name = "expected-sarsa"
    action_kinds = ("Discrete",)

    def act(self, observations: Any, rng: np.random.Generator, explore: bool) -> np.ndarray:
        best = self.outputs(observations).argmax(axis=1)
        exploring = explore & (rng.random(len(best)) < EPSILON)
        return np.where(exploring, self.actions.random(rng, len(best)), best)

    def learn_from(self, step: Step) -> Iterator[dict[str, nn.Tensor]]:
        next_q = self.outputs(step.next_observations)
        expected = (1 - EPSILON) * next_q.max(axis=1) + EPSILON * next_q.mean(axis=1)
        targets = step.rewards + self.config.gamma * ~step.terminated * expected
        yield self.update(step.observations, step.actions, targets.astype(np.float32))

    @nn.capture
    def update(self, observations: nn.Array, actions: nn.Array, targets: nn.Array) -> dict:
        q = self.network(self.scaled(observations)).gather(1, actions[:, np.newaxis])
        loss = nn.losses.huber(q[:, 0], targets)
        self.optimizer.minimize(loss)
        return {"td_loss": loss}


if __name__ == "__main__":
    # The folder gets logs, evaluations and checkpoints.
    # To carry on: agents.resume("runs/sarsa", agent=ExpectedSarsa, total_timesteps=...)
    agent = ExpectedSarsa("CartPole-v1", num_envs=16, total_timesteps=200_000, gamma=0.95)
    agents.train(agent, "runs/sarsa", eval_freq=50_000)
    print(agent.evaluate(episodes=5))
