"""The stored runs' torso. They hold this file's hash, so it must not change."""

import nnet_gpu as nn
from nnet_gpu import layers


def build(shape):
    return nn.Sequential(layers.Conv2D(4, 1, 12, stride=12, activation="relu"), layers.Flatten())
