"""Double DQN (van Hasselt, Guez and Silver, 2016)."""

from agents.dqn import DQN
from agents.td import value_of_best
from nnet_gpu import Tensor, streams


class DoubleDQN(DQN):
    """The online network picks the next action, and the target network values it.

    DQN's maximum picks and values with the same noisy numbers, and so overestimates.
    """

    name = "ddqn"

    def next_value(self, next_observations: Tensor) -> Tensor:
        target_q = streams.fork(self.target, next_observations)
        online_q = self.online(next_observations)
        return value_of_best(streams.join(target_q), chooser=online_q)
