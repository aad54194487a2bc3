"""Double DQN (van Hasselt, Guez and Silver, 2016)."""

from agents.dqn import DQN
from agents.update_rules import value_of
from nnet_gpu import Tensor, streams


class DoubleDQN(DQN):
    """The online network picks the next action, and the target network values it.

    DQN's maximum picks and values with the same noisy numbers, and so overestimates.
    """

    name = "ddqn"

    def next_value(self, next_observations: Tensor) -> Tensor:
        target_q = streams.fork(self.target, next_observations)
        best = self.online(next_observations).argmax(axis=-1)
        return value_of(streams.join(target_q), best)
