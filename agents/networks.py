"""Torsos, which turn a batch of scaled observations into feature vectors, and the Q-head."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

import nnet_gpu as nn
from nnet_gpu import init, layers
from nnet_gpu.init import Initializer

Shape = tuple[int, ...]
Build = Callable[[Shape], nn.Module]

INITIALIZERS = {
    "kaiming": init.kaiming_uniform,
    "fan-in": init.fan_in_uniform,
    "xavier": init.xavier_uniform,
}


class CenterCrop(nn.Module):
    def __init__(self, size: int) -> None:
        self.size = size

    def forward(self, images: nn.Tensor) -> nn.Tensor:
        top, left = (max(side - self.size, 0) // 2 for side in images.shape[1:3])
        return images[:, top : top + self.size, left : left + self.size]


def nature(shape: Shape, start: Initializer, hidden: Shape = (512,)) -> nn.Module:
    """Mnih et al., 2015."""
    return _convolutional(shape, start, [(32, 8, 4), (64, 4, 2), (64, 3, 1)], hidden)


def small(shape: Shape, start: Initializer, hidden: Shape = (256,)) -> nn.Module:
    """Its patches do not overlap, which makes it cheap enough for a CPU."""
    return _convolutional(shape, start, [(32, 5, 5), (64, 5, 5)], hidden, crop=75)


def slim(shape: Shape, start: Initializer, hidden: Shape = (512,)) -> nn.Module:
    return _convolutional(shape, start, [(32, 3, 2), (64, 3, 2), (128, 3, 2)], hidden)


def mlp(shape: Shape, start: Initializer, hidden: Shape = (128, 128)) -> nn.Module:
    return nn.Sequential(layers.Flatten(), *_dense(int(np.prod(shape)), hidden, start))


TORSOS = {"nature": nature, "small": small, "slim": slim, "mlp": mlp}


def _convolutional(
    shape: Shape,
    start: Initializer,
    filters_size_stride: Sequence[tuple[int, int, int]],
    hidden: Shape,
    crop: int | None = None,
) -> nn.Module:
    if len(shape) != 3:
        raise ValueError(
            f"a convolutional network needs images, but observations have shape {shape}. "
            "Use --preset classic, or --network mlp."
        )
    stack: list[nn.Module] = [CenterCrop(crop)] if crop else []
    channels = shape[-1]
    for filters, size, stride in filters_size_stride:
        stack.append(layers.Conv2D(channels, filters, size, stride, activation="relu", init=start))
        channels = filters
    stack.append(layers.Flatten())
    flat = _feature_count(nn.Sequential(*stack), shape)
    return nn.Sequential(*stack, *_dense(flat, hidden, start))


def _dense(inputs: int, hidden: Shape, start: Initializer) -> list[nn.Module]:
    sizes = itertools.pairwise((inputs, *hidden))
    return [layers.Dense(*pair, activation="relu", init=start) for pair in sizes]


class QNetwork(nn.Module):
    """(batch, *observation shape) → (batch, actions)"""

    def __init__(self, torso: nn.Module, shape: Shape, actions: int, start: Initializer) -> None:
        self.torso = torso
        # Kaiming's scale makes up for a ReLU, and the head has none.
        start = init.fan_in_uniform if start is init.kaiming_uniform else start
        self.head = layers.Dense(_feature_count(torso, shape), actions, init=start)

    def forward(self, observations: nn.Tensor) -> nn.Tensor:
        return self.head(_features(self.torso, observations, self.head.weight.shape[1]))


def _feature_count(torso: nn.Module, shape: Shape) -> int:
    with nn.no_grad(), torso.evaluating(), np.errstate(all="ignore"):
        return _features(torso, nn.Tensor(np.zeros((1, *shape), np.float32))).shape[1]


def _features(torso: nn.Module, observations: nn.Tensor, count: int | None = None) -> nn.Tensor:
    features, batch = torso(observations), len(observations)
    shape: Shape = getattr(features, "shape", ())
    if len(shape) != 2 or shape != (batch, count or shape[1]) or features.dtype.kind != "f":
        got = f"{features.dtype} of shape {shape}" if shape else f"a {type(features).__name__}"
        raise ValueError(
            f"the torso, {type(torso).__name__}, gives {got} for a batch of {batch}, and must give "
            f"floats of shape ({batch}, {count or 'features'}). Does it end with Flatten()?"
        )
    return features
