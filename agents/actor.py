"""Chooses the actions of a group of environments, in training or in evaluation."""

import functools
from collections.abc import Callable

import numpy as np

import nnet_gpu as nn
from agents.errors import DivergedError
from agents.exploration import epsilon_greedy
from envs.task import Task
from nnet_gpu import device
from nnet_gpu.stateful import Stateful
from replay.frames import FrameStore


class Actor(Stateful):
    """Only each step's newest frames go to the device. The stacks are put together there."""

    state_attributes = ("recent",)

    def __init__(
        self,
        task: Task,
        q_of_frames: Callable[[nn.Array, nn.Array], nn.Tensor],
        actions: int,
        first_frames: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.envs, self.actions, self.rng = len(first_frames), actions, rng
        self.recent = FrameStore(
            device.current().xp,
            self.envs * task.stack,
            task.frame_shape,
            task.frame_dtype,
            task.stack,
        )
        self.recent.start(first_frames)
        self._q_of_slots = nn.capture(functools.partial(q_of_frames, self.recent.frames))

    def see(self, step: np.ndarray) -> None:
        self.recent.advance(step["frame"], step["restarted"])

    def act(self, epsilon: float) -> np.ndarray:
        return epsilon_greedy(self._q_values, self.envs, self.actions, epsilon, self.rng)

    def _q_values(self) -> np.ndarray:
        q = nn.to_numpy(self._q_of_slots(self.recent.slots(self.recent.stacks)))
        if not np.isfinite(q).all():
            raise DivergedError("the Q-values")
        return q
