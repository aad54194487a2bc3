"""Gymnasium environments, stepped one after another in this process."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from envs.vector import IDLE, NotRepeatable, generator_for, step_record


def as_frame(space: gymnasium.Space, observation: Any) -> np.ndarray:
    """An image stays as it is. Anything else becomes a vector, with each Discrete one-hot."""
    if is_image(space):
        return np.asarray(observation, np.uint8)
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
    def __init__(
        self, make: Callable[[], gymnasium.Env], count: int, seed: tuple[int, ...]
    ) -> None:
        self.envs = [make() for _ in range(count)]
        self.generators = [generator_for(seed, i) for i in range(count)]
        self.episodes = [Log(0, bytearray())] * count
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

    def _reset(self, i: int, seed: int | None = None) -> np.ndarray:
        """Each episode has its own seed, so it depends on nothing but that and its actions."""
        seed = int(self.generators[i].integers(2**31)) if seed is None else seed
        self.episodes[i] = Log(seed, bytearray())
        observation, _ = self.envs[i].reset(seed=seed)
        return as_frame(self.space, observation)
