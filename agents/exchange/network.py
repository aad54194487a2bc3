"""An agent's network with its input scaling, as one Module."""

import nnet_gpu as nn
from agents.agent import Agent


class Scaled(nn.Module):
    output = "q_values"

    def __init__(self, q) -> None:  # type: ignore[no-untyped-def]
        self.network, self.scaling, self.shape = q.network, q.scaling, q.input_shape

    def forward(self, observations: nn.Tensor) -> nn.Tensor:
        x = observations.astype("float32").reshape(len(observations), *self.shape)
        offset = self.scaling.offset
        offset = offset if offset.ndim == len(self.shape) else offset[..., None]
        return self.network((x - nn.Tensor.wrap(offset)) * self.scaling.scale)


def has_network(agent: Agent) -> bool:
    return hasattr(agent, "_q")


def network_of(agent: Agent) -> Scaled:
    if not has_network(agent):
        raise ValueError(f"a {agent.name} agent has no network.")
    return Scaled(agent._q)  # type: ignore[attr-defined]
