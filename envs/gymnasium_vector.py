"""Gymnasium environments, stepped one after another in this process."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from envs.vector import NotRepeatable, generator_for, is_idle, step_record


def as_frame(space: gymnasium.Space, observation: Any) -> np.ndarray:
    """An image stays as it is. Anything else becomes a vector, with each Discrete one-hot."""
    if isinstance(space, gymnasium.spaces.Box):  # The usual case, and flatten is slow.
        return (
            np.asarray(observation, np.uint8)
            if is_image(space)
            else np.ravel(np.asarray(observation, np.float32))
        )
    return np.asarray(gymnasium.spaces.flatten(space, observation), np.float32)


def is_image(space: gymnasium.Space) -> bool:
    return (
        isinstance(space, gymnasium.spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1
    )


class Log(NamedTuple):
    """All that an episode depends on, if the environment draws on nothing but its seed."""

    seed: int
    actions: bytearray


class GymnasiumVector:
    def __init__(self, envs: list[gymnasium.Env], seed: tuple[int, ...]) -> None:
        self.envs, count = envs, len(envs)
        self.generators = [generator_for(seed, i) for i in range(count)]
        self.episodes = [Log(0, bytearray())] * count
        self.space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.is_box = isinstance(self.action_space, gymnasium.spaces.Box)
        action = (
            (np.float64, (math.prod(self.action_space.shape or ()),)) if self.is_box else np.int32
        )
        frames = np.stack([self._reset(i) for i in range(count)])
        self.records = np.zeros(count, step_record(frames.shape[1:], frames.dtype, action))
        self.records["frame"] = frames
        self.rows = list(self.records)  # Views, which are slow to make anew at each step.

    def send(self, actions: np.ndarray) -> None:
        self.records["action"] = actions
        for i, idle in enumerate(is_idle(self.records["action"]).tolist()):
            record = self.rows[i]
            if record["restarted"]:
                record["restarted"], record["score"], record["length"] = False, 0, 0
            if not idle:
                self._step(i, record)

    def receive(self) -> np.ndarray:
        return self.records

    def get_state(self) -> dict[str, Any]:
        return {str(i): self._state_of(i) for i in range(len(self.envs))}

    def set_state(self, values: dict[str, Any]) -> None:
        for i, record in enumerate(self.records):
            saved = values[str(i)]
            record["restarted"], record["score"], record["length"] = False, 0, 0
            record["frame"] = self._reset(i, int(np.uint32(saved["seed"])))
            for record["action"] in saved["actions"]:
                self._step(i, record)
            now = self._state_of(i)
            if not all(np.array_equal(now[key], saved[key]) for key in ("seed", "frame", "score")):
                raise NotRepeatable("the environment gave other results for the same seed")
            self.generators[i].bit_generator.state = saved["rng"]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _state_of(self, i: int) -> dict[str, Any]:
        record, log = self.records[i], self.episodes[i]
        return {
            "rng": self.generators[i].bit_generator.state,
            "seed": log.seed,
            "actions": np.frombuffer(bytes(log.actions), self.records.dtype["action"]),
            "frame": np.array(record["frame"]),
            "score": 0.0 if record["restarted"] else float(record["score"]),
        }

    def _step(self, i: int, record: np.void) -> None:
        self.episodes[i].actions.extend(record["action"].tobytes())
        space: Any = self.action_space
        if self.is_box:
            action = record["action"].astype(space.dtype).reshape(space.shape)
        else:
            action = int(space.start) + int(record["action"])
        observation, reward, terminated, truncated, _ = self.envs[i].step(action)
        record["terminated"], record["truncated"] = terminated, truncated
        record["reward"] = float(reward)
        record["score"] += float(reward)
        record["length"] += 1
        record["frame"] = as_frame(self.space, observation)
        if terminated or truncated:
            record["restarted"], record["last_frame"] = True, record["frame"]
            record["frame"] = self._reset(i)

    def _reset(self, i: int, seed: int | None = None) -> np.ndarray:
        """Each episode has its own seed, so it depends on nothing but that and its actions."""
        seed = int(self.generators[i].integers(2**31)) if seed is None else seed
        self.episodes[i] = Log(seed, bytearray())
        observation, _ = self.envs[i].reset(seed=seed)
        return as_frame(self.space, observation)
