"""From frames to Q-values: what acting, evaluating and predicting share."""

from dataclasses import dataclass

import nnet_gpu as nn
from replay import kernels


@dataclass(frozen=True)
class QFunction:
    network: nn.Module
    scaling: kernels.Scaling
    input_shape: tuple[int, ...]

    def as_input(self, stacks: nn.Tensor) -> nn.Tensor:
        return nn.Tensor.wrap(stacks.data.reshape(-1, *self.input_shape))

    def __call__(self, frames: nn.Array, slots: nn.Array) -> nn.Tensor:
        stacks = nn.Tensor.wrap(kernels.stack(frames, slots, self.scaling))
        with nn.no_grad(), self.network.evaluating():
            return self.network(self.as_input(stacks))
