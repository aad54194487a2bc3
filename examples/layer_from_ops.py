"""A layer made of ops, whose backward pass autograd works out.

python train_atari.py --model examples/layer_from_ops.py:build
"""

import nnet_gpu as nn
from nnet_gpu import layers


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that looks at the whole image (Hu et al., 2018)."""

    def __init__(self, channels: int) -> None:
        self.squeeze = layers.Dense(channels, channels // 4, activation="relu")
        self.excite = layers.Dense(channels // 4, channels, activation="sigmoid")

    def forward(self, images: nn.Tensor) -> nn.Tensor:
        return images * self.excite(self.squeeze(images.mean(axis=(1, 2), keepdims=True)))


def build(observation_shape: tuple[int, ...]) -> nn.Module:
    return nn.Sequential(
        layers.Conv2D(observation_shape[-1], 32, 8, stride=4, activation="relu"),
        layers.Conv2D(32, 64, 4, stride=2, activation="relu"),
        SqueezeExcite(64),
        layers.Flatten(),
        layers.Dense(9 * 9 * 64, 256, activation="relu"),
    )
