"""Our networks again, written once for every peer, as functions of our own weights."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

ACTIONS, STORED = 6, 20_000
"""Pong's actions, and the frames that an update draws from."""


class Library(Protocol):
    """A layer takes its weights and its bias from `weights`."""

    def conv(self, x: Any, weights: Iterator, stride: int = 1, padding: int = 0) -> Any: ...
    def dense(self, x: Any, weights: Iterator) -> Any: ...
    def relu(self, x: Any) -> Any: ...
    def sigmoid(self, x: Any) -> Any: ...
    def max_pool(self, x: Any) -> Any: ...
    def flatten(self, images: Any) -> Any: ...
    def mean_pixel(self, images: Any) -> Any: ...
    def scale_channels(self, images: Any, factors: Any) -> Any: ...


def nature(lib: Library, x: Any, weights: Iterator) -> Any:
    for stride in (4, 2, 1):
        x = lib.relu(lib.conv(x, weights, stride))
    return x


def impala(lib: Library, x: Any, weights: Iterator) -> Any:
    """examples/impala.py"""
    for _ in range(3):
        x = lib.max_pool(lib.conv(x, weights, padding=1))
        for _ in range(2):
            inner = lib.conv(lib.relu(x), weights, padding=1)
            x = x + lib.conv(lib.relu(inner), weights, padding=1)
    return lib.relu(x)


def custom(lib: Library, x: Any, weights: Iterator) -> Any:
    """examples/layer_from_ops.py"""
    for stride in (4, 2):
        x = lib.relu(lib.conv(x, weights, stride))
    squeezed = lib.relu(lib.dense(lib.mean_pixel(x), weights))
    return lib.scale_channels(x, lib.sigmoid(lib.dense(squeezed, weights)))


Torso = Callable[[Library, Any, Iterator], Any]
TORSOS: dict[str, Torso] = {"nature": nature, "impala": impala, "custom": custom}


def q_values(lib: Library, torso: Torso, parameters: list, images: Any) -> Any:
    weights = iter(parameters)
    features = lib.flatten(torso(lib, images, weights))
    return lib.dense(lib.relu(lib.dense(features, weights)), weights)
