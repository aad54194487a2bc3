"""Random numbers that are the same on the CPU and on a GPU, and fresh on each replay of a graph."""

import contextlib
import math
import secrets
from collections.abc import Iterator

import numpy as np

from nnet_gpu import device, state, streams
from nnet_gpu.device import Array
from nnet_gpu.kernels import random as kernels
from nnet_gpu.variables import Buffer


class Generator:
    """The n-th number is a hash of the seed and n. The count of draws lives on the device."""

    def __init__(self, seed: int) -> None:
        key = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
        self.key_and_count = Buffer(np.array([key, 0], np.uint64), np.uint64)

    def bits(self, count: int) -> Array:
        """`count` random uint64."""
        streams.join_all()  # A branch may still be reading the count.
        return kernels.draw_bits(self.key_and_count.data, count)

    def uniform(self, low: float, high: float, shape: tuple[int, ...]) -> Array:
        """float32, spread evenly from `low` to `high`."""
        top_24_bits = (self.bits(math.prod(shape)) >> 40).astype(np.float32)
        return (top_24_bits * ((high - low) / 2**24) + low).reshape(shape)

    def normal(self, shape: tuple[int, ...]) -> Array:
        """float32 of mean 0 and variance 1, by Box and Muller's transform."""
        first, second = self.uniform(0, 1, (2, math.prod(shape)))
        xp = device.module_of(first)
        return (xp.sqrt(-2 * xp.log(1 - first)) * xp.cos(2 * math.pi * second)).reshape(shape)

    def get_state(self) -> state.State:
        return {"key_and_count": device.to_host(self.key_and_count.data).copy()}

    def set_state(self, values: state.State) -> None:
        state.assign({"key_and_count": self.key_and_count}, values, "Generator")


_seed = secrets.randbits(64)
_generators: dict[device.Device, Generator] = {}


def seed(value: int) -> None:
    """Start the engine's random numbers, such as new layers' weights, again from `value`."""
    global _seed
    with device.using(device.CPU):
        start = Generator(value).get_state()
    _seed = value
    for place, generator in _generators.items():
        with device.using(place):
            generator.set_state(start)  # In place, as a graph may hold it.


def default_generator() -> Generator:
    place = device.current()
    if place not in _generators:
        _generators[place] = Generator(_seed)
    return _generators[place]


def host_generator() -> np.random.Generator:
    """NumPy's generator, seeded from the engine's, for what is drawn on the host."""
    return np.random.default_rng(device.to_host(default_generator().bits(2)))


@contextlib.contextmanager
def drawing_from(generator: Generator) -> Iterator[None]:
    """Make `generator` the default for a block, and leave the usual one untouched."""
    place, usual = device.current(), default_generator()
    _generators[place] = generator
    try:
        yield
    finally:
        _generators[place] = usual
