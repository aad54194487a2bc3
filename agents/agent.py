"""What all agents share: settings, environments, learning, evaluating and saving."""

import abc
import contextlib
import dataclasses
import enum
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
import threadpoolctl

from agents import settings
from agents.config import AgentConfig
from agents.training import evaluation, loop
from agents.training.callbacks import Callback
from envs.task import Task
from envs.vector import VectorEnv
from nnet_gpu import device, random, state


class Stream(enum.IntEnum):
    """Each use of chance has numbers of its own, so that none disturbs another."""

    NETWORKS = enum.auto()  # Their first weights, and then any noise of theirs.
    ENVS = enum.auto()
    EXPLORATION = enum.auto()
    REPLAY = enum.auto()
    EVALUATION_ENVS = enum.auto()
    EVALUATION = enum.auto()


class Agent(abc.ABC):
    name: ClassVar[str]
    """As on the command line and in saved files."""

    def __init__(self, task: Task, config: AgentConfig, place: device.Device) -> None:
        self.task, self.device = task, place
        self.config = dataclasses.replace(
            config,
            device=place.name,
            workers=config.workers or cores(),
            # Idle BLAS threads spin, and would take cores from the emulators.
            threads=config.threads or (min(max(cores() // 2, 1), 4) if task.has_images else 1),
        )
        with device.using(place):
            self._generator = random.Generator(self._seed_for(Stream.NETWORKS))
        self.steps = 0
        self._goal = 0
        self._envs: VectorEnv | None = None

    def learn(self, steps: int | None = None, callbacks: Iterable[Callback] = ()) -> Self:
        """Train for this many more steps, by default `total_timesteps`.

        It stops at the first step of all the envs that reaches the sum of what has been asked
        for, so two calls end exactly where one longer call would.
        """
        asked = settings.read(AgentConfig, {"total_timesteps": steps})
        self._goal += asked.get("total_timesteps", self.config.total_timesteps)
        with self._computing():
            try:
                loop.train(self, self._envs or self._start_envs(), self._goal, list(callbacks))
            except BaseException:
                self._goal = self.steps
                self.close()  # A step may be half done. The next call starts new episodes.
                raise
        return self

    def evaluate(self, episodes: int = 10, seed: int | None = None) -> list[float]:
        """The unclipped return of each of `episodes` whole games. It changes nothing in the agent.

        The same weights and seed, by default the agent's own, always give the same returns.
        """
        if episodes < 0:
            raise ValueError(f"episodes must be 0 or more, not {episodes}.")
        if not episodes:
            return []
        seed = self.config.seed if seed is None else seed
        count = min(episodes, evaluation.MOST_ENVS)
        envs = self.task.start(
            count, (seed, Stream.EVALUATION_ENVS), self.config.workers, evaluation.MOST_STEPS
        )
        with (
            self._computing(),
            contextlib.closing(envs),
            random.drawing_from(random.Generator(seed)),
        ):
            rng = np.random.default_rng((seed, Stream.EVALUATION))
            policy = self._evaluation_policy(rng, envs.receive()["frame"])
            return evaluation.play(envs, count, policy, episodes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is needed to play. `agents.load` reads it."""
        with self._computing():
            state.save(path, self.get_state(), kind="agent")

    def get_state(self) -> state.State:
        return {
            "agent": self.name,
            "env": self.task.name,
            "config": dataclasses.asdict(self.config),
            "steps": self.steps,
        }

    def set_state(self, values: state.State) -> None:
        self.steps = self._goal = values["steps"]

    def close(self) -> None:
        """End the emulators' processes now, rather than when the agent is collected."""
        if self._envs:
            self._envs.close()
            self._envs = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _seed_for(self, stream: Stream) -> int:
        return int(np.random.SeedSequence((self.config.seed, stream)).generate_state(1)[0])

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with (
            device.using(self.device),
            random.drawing_from(self._generator),
            _blas().limit(limits=self.config.threads),
        ):
            yield

    def _start_envs(self) -> VectorEnv:
        self._prepare()
        seed = (self.config.seed, Stream.ENVS, self.steps)
        self._envs = self.task.start(self.config.num_envs, seed, self.config.workers)
        self._begin(self._envs.receive()["frame"])
        return self._envs

    @abc.abstractmethod
    def predict(self, observation: Any) -> Any:
        """The best action for one observation, as the env's own space has it."""

    @abc.abstractmethod
    def _evaluation_policy(self, rng: np.random.Generator, frames: np.ndarray) -> evaluation.Policy:
        """A way to play on from these first frames that shares nothing with training."""

    @abc.abstractmethod
    def _prepare(self) -> None:
        """Claim the memory that training needs, before any process starts."""

    @abc.abstractmethod
    def _begin(self, frames: np.ndarray) -> None:
        """See the first frames of new episodes."""

    # The training loop calls these three, in this order.

    @abc.abstractmethod
    def _act(self) -> np.ndarray: ...

    @abc.abstractmethod
    def _improve(self) -> None:
        """Make the updates that are due, while the envs take their step."""

    @abc.abstractmethod
    def _observe(self, step: np.ndarray) -> None: ...


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
