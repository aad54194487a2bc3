"""An agent's network with its input scaling, as one Module from raw observations to outputs."""

import numpy as np

import nnet_gpu as nn
from agents.agent import Agent
from agents.q_function import QFunction


class Scaled(nn.Module):
    """What `replay.kernels.stack` does to frames, but in ops, which can be traced."""

    output = "q_values"

    def __init__(self, q: QFunction) -> None:
        self.network, self.scaling, self.shape = q.network, q.scaling, q.input_shape

    def forward(self, observations: nn.Tensor) -> nn.Tensor:
        x, (offset, scale) = observations.astype(np.float32), self.scaling
        if x.shape[1:] != self.shape:
            x = x.reshape(len(x), *self.shape)
        if offset.ndim < len(self.shape):  # It is of one frame, and they are stacked.
            offset = offset[..., np.newaxis]
        return self.network((x - nn.Tensor.wrap(offset)) * scale)


def has_network(agent: Agent) -> bool:
    return isinstance(getattr(agent, "_q", None), QFunction)


def network_of(agent: Agent) -> Scaled:
    if not has_network(agent):
        raise ValueError(f"a {agent.name} agent has no network.")
    return Scaled(vars(agent)["_q"])
