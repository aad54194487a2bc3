"""What an agent needs to know of its environment, and how to start copies of it."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from envs import names
from envs.atari_env import AtariEnv
from envs.gymnasium_vector import GymnasiumVector, as_frame, is_image
from envs.pool import AtariPool
from envs.protocol import AtariProtocol
from envs.vector import VectorEnv

EnvSource = str | Callable[[], gymnasium.Env]


class Task:
    """An observation is the newest `stack` frames, along a last axis. Only Atari stacks them."""

    def __init__(self, source: EnvSource, protocol: AtariProtocol | None = None) -> None:
        self.protocol = protocol = protocol or AtariProtocol()
        self.name = names.resolve(source) if isinstance(source, str) else None
        self.game = self.name if self.name in names.games() else None
        if self.game:
            self.make: Callable[[], gymnasium.Env] = functools.partial(
                AtariEnv, self.game, protocol
            )
        elif self.name:
            self.make = functools.partial(_make_gymnasium, self.name)
        elif callable(source):
            self.make = source
        else:
            raise TypeError(
                f"env must be a game's name, a Gymnasium id or a function that makes an "
                f"environment, not {source!r}. Wrap the call that made it: lambda: gym.make(...)."
            )
        with contextlib.closing(self.make()) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self._env_class = type(env.unwrapped)
        if not self.observation_space.is_np_flattenable:
            raise ValueError(
                f"observations of {self.observation_space} have no fixed size. "
                "Wrap the environment so that they do."
            )
        self.has_images = is_image(self.observation_space)
        self.stack = protocol.frame_stack if self.game else 1
        example = self.frames_of(self.observation_space.sample())[0]
        self.frame_shape, self.frame_dtype = example.shape, example.dtype

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one observation as a network gets it. An image always has channels."""
        stacked = self.stack > 1 or len(self.frame_shape) == 2
        return (*self.frame_shape, self.stack) if stacked else self.frame_shape

    @functools.cached_property
    def sha256(self) -> str | None:
        """Of the class of an environment of the user's own, if its source can be found."""
        try:
            source = inspect.getsource(self._env_class) if names.is_code(self.name) else None
        except (OSError, TypeError):
            return None
        return source and hashlib.sha256(source.encode()).hexdigest()

    def frames_of(self, observation: Any) -> np.ndarray:
        """An observation as its `stack` frames, oldest first."""
        space = self.observation_space
        if isinstance(space, gymnasium.spaces.Box) and np.shape(observation) != space.shape:
            raise ValueError(
                f"an observation must have shape {space.shape}, not {np.shape(observation)}. "
                "Pass one at a time, as envs.make gives them."
            )
        if self.has_images and np.asarray(observation).dtype.kind not in "iu":
            raise ValueError("an image must hold whole numbers from 0 to 255. Pass it unscaled.")
        frame = as_frame(space, observation)
        return np.moveaxis(frame, -1, 0) if self.game else frame[np.newaxis]

    def start(
        self, count: int, seed: tuple[int, ...], workers: int, time_limit: int = 0
    ) -> VectorEnv:
        """`time_limit` applies to a Gymnasium env that has none of its own."""
        if self.game:
            return AtariPool(self.game, self.protocol, count, seed, workers)
        return GymnasiumVector(lambda: _limited(self.make(), time_limit), count, seed)


def _limited(env: gymnasium.Env, steps: int) -> gymnasium.Env:
    inner = env
    while isinstance(inner, gymnasium.Wrapper) and not isinstance(inner, TimeLimit):
        inner = inner.env
    return env if not steps or isinstance(inner, TimeLimit | AtariEnv) else TimeLimit(env, steps)


def _make_gymnasium(name: str) -> gymnasium.Env:
    try:
        return gymnasium.make(name)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"Gymnasium cannot make {name}: {error}") from error
