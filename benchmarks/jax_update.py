"""A peer: one Double DQN update in JAX, compiled whole, with its state's memory reused."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from benchmarks.networks import ACTIONS, STORED, Torso, q_values
from benchmarks.timing import Contender


class Jax:
    """Channels are last. Weights end in their outputs, as Flax has them."""

    def conv(self, x: Array, weights: Iterator, stride: int = 1, padding: int = 0) -> Array:
        sides, axes = [(padding, padding)] * 2, ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x, next(weights), (stride, stride), sides, None, None, axes
        )
        return y + next(weights)

    def dense(self, x: Array, weights: Iterator) -> Array:
        return x @ next(weights) + next(weights)

    def relu(self, x: Array) -> Array:
        return jax.nn.relu(x)

    def sigmoid(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def max_pool(self, x: Array) -> Array:
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    def flatten(self, images: Array) -> Array:
        return images.reshape(len(images), -1)

    def mean_pixel(self, images: Array) -> Array:
        return images.mean((1, 2))

    def scale_channels(self, images: Array, factors: Array) -> Array:
        return images * factors[:, None, None]


def convert(weight: np.ndarray) -> Array:
    return jnp.array(np.moveaxis(weight, 0, -1))


def jax_update(torso: Torso, weights: list[np.ndarray], batch: int, precision: str) -> Contender:
    dtype = jnp.bfloat16 if precision == "bf16" else jnp.float32
    adam = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(1e-4))
    online, target = ([convert(array) for array in weights] for _ in range(2))
    key, rows = jax.random.key(0), np.arange(batch)
    replay = (
        jnp.asarray(np.random.default_rng(0).integers(256, size=(STORED, 84, 84), dtype=np.uint8)),
        jax.random.randint(key, (STORED,), 0, ACTIONS),
        jax.random.normal(key, (STORED,)),
    )

    def q_of(parameters: list[Array], images: Array) -> Array:
        narrowed = [parameter.astype(dtype) for parameter in parameters]
        with jax.default_matmul_precision("float32" if precision == "fp32" else None):
            return q_values(Jax(), torso, narrowed, images).astype(jnp.float32)

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, target: list[Array], replay: Any) -> Any:
        (online, moments, key), (frames, actions, rewards) = state, replay
        key, draw = jax.random.split(key)
        index = jax.random.randint(draw, (batch,), 0, STORED - 5)
        five = frames[index[:, None] + np.arange(5)].transpose(0, 2, 3, 1).astype(dtype) / 255
        now, later = five[..., :4], five[..., 1:]
        wanted = rewards[index] + 0.99 * q_of(target, later)[rows, q_of(online, later).argmax(1)]

        def loss(parameters: list[Array]) -> Array:
            return optax.huber_loss(q_of(parameters, now)[rows, actions[index]], wanted).mean()

        change, moments = adam.update(jax.grad(loss)(online), moments)
        return optax.apply_updates(online, change), moments, key

    state = (online, adam.init(online), jax.random.key(1))

    def step() -> None:
        nonlocal state
        state = update(state, target, replay)

    return Contender(step, lambda: jax.block_until_ready(state))
