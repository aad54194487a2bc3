"""Gymnasium environments, stepped one after another in this process."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from envs.vector import IDLE, generator_for, step_record


def as_frame(space: gymnasium.Space, observation: Any) -> np.ndarray:
    """An image stays as it is. Anything else becomes a vector, with each Discrete one-hot."""
    if is_image(space):
        return np.asarray(observation, np.uint8)
    return np.asarray(gymnasium.spaces.flatten(space, observation), np.float32)


def is_image(space: gymnasium.Space) -> bool:
    return (
        isinstance(space, gymnasium.spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1
    )


class GymnasiumVector:
    def __init__(
        self, make: Callable[[], gymnasium.Env], count: int, seed: tuple[int, ...]
    ) -> None:
        self.envs = [make() for _ in range(count)]
        self.generators = [generator_for(seed, i) for i in range(count)]
        self.space = self.envs[0].observation_space
        self.first_action = int(getattr(self.envs[0].action_space, "start", 0))
        frames = np.stack([self._reset(i) for i in range(count)])
        self.records = np.zeros(count, step_record(frames.shape[1:], frames.dtype))
        self.records["frame"] = frames

    def send(self, actions: np.ndarray) -> None:
        self.records["action"] = actions
        for i, record in enumerate(self.records):
            if record["restarted"]:
                record["restarted"], record["score"], record["length"] = False, 0, 0
            if record["action"] != IDLE:
                self._step(i, record)

    def receive(self) -> np.ndarray:
        return self.records

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _step(self, i: int, record: np.void) -> None:
        action = self.first_action + int(record["action"])
        observation, reward, terminated, truncated, _ = self.envs[i].step(action)
        record["terminated"], record["truncated"] = terminated, truncated
        record["reward"] = float(reward)
        record["score"] += float(reward)
        record["length"] += 1
        record["frame"] = as_frame(self.space, observation)
        if terminated or truncated:
            record["restarted"], record["last_frame"] = True, record["frame"]
            record["frame"] = self._reset(i)

    def _reset(self, i: int) -> np.ndarray:
        """Each episode has its own seed, so it depends on nothing but that and its actions."""
        observation, _ = self.envs[i].reset(seed=int(self.generators[i].integers(2**31)))
        return as_frame(self.space, observation)
