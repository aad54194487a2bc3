"""What all agents share: settings, environments, learning, evaluating and saving."""

import abc
import contextlib
import dataclasses
import enum
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import threadpoolctl

from agents import model_file, settings
from agents.config import AgentConfig
from agents.custom_model import CustomModel
from agents.errors import DivergedError
from agents.training import evaluation, loop
from agents.training.callbacks import Callback, Callbacks, Metrics
from agents.training.stopwatch import Stopwatch
from envs.task import Task
from envs.vector import NotRepeatable, VectorEnv
from nnet_gpu import Module, device, precision, random, state, to_numpy
from nnet_gpu.stateful import get_attributes, set_attributes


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
    config_type: ClassVar[type[AgentConfig]]
    custom_model: CustomModel | None = None

    # What a checkpoint keeps beside the model.
    learner_attributes: ClassVar[tuple[str, ...]] = (
        "_generator",
        "_origin",
        "recent_returns",
        "stopwatch",
    )
    memory_attributes: ClassVar[tuple[str, ...]] = ()
    """Past experience, which can be gathered again if it is lost."""
    episode_attributes: ClassVar[tuple[str, ...]] = ()
    """What belongs to the episodes in progress, and `_begin` makes anew."""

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
        self.steps = self.updates = 0
        self.recent_returns: list[float] = []
        """Of the last 20 training games."""
        self.stopwatch = Stopwatch()
        self._goal = 0
        self._origin: dict[str, Any] = {}
        self._callbacks = Callbacks()
        self._envs: VectorEnv | None = None

    def learn(self, steps: int | None = None, callbacks: Iterable[Callback] = ()) -> Self:
        """Train for this many more steps, by default `total_timesteps`.

        It stops at the first step of all the envs that reaches the sum of what has been asked
        for, so two calls end exactly where one longer call would.
        """
        asked = settings.read(AgentConfig, {"total_timesteps": steps})
        more = asked.get("total_timesteps", self.config.total_timesteps)
        self._learn_until(self._goal + more, Callbacks(callbacks))
        return self

    def stop(self) -> None:
        """For a callback: end `learn` when this step is over."""
        self._goal = self.steps

    @property
    def is_done(self) -> bool:
        """Whether `learn` has no more steps to take."""
        return self.steps >= self._goal

    def evaluate(self, episodes: int = 10, seed: int | None = None) -> list[float]:
        """The unclipped return of each of `episodes` whole games. It changes nothing in the agent.

        The same weights and seed, by default the agent's own, always give the same returns.
        """
        if episodes < 0:
            raise ValueError(f"episodes must be 0 or more, not {episodes}.")
        return self._evaluate(episodes, self.config.seed if seed is None else seed, lambda: False)

    def init_from(self, path: str | os.PathLike[str], allow_other_env: bool = False) -> Self:
        """Take the weights of a saved model or a run folder, and nothing else of it."""
        file, values = model_file.read(path)
        is_same_env = values["env"] == self.task.name
        if not is_same_env and not allow_other_env:
            theirs, ours = (
                name or "an env of your own" for name in (values["env"], self.task.name)
            )
            raise ValueError(
                f"{file} was trained on {theirs}, not on {ours}. To start from it all the same, "
                "add --allow-other-env."
            )
        with self._computing(), state.reading(file):
            self._take_weights(file, values, is_same_env)
        self._origin = {"init_from": str(file.resolve()), "allow_other_env": allow_other_env}
        return self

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
            "updates": self.updates,
            "custom_model": self.custom_model and self.custom_model.describe(),
        }

    def set_state(self, values: state.State) -> None:
        self.steps = self._goal = int(values["steps"])
        self.updates = int(values["updates"])

    def close(self) -> None:
        """End the emulators' processes now, rather than when the agent is collected."""
        if self._envs:
            self._envs.close()
            self._envs = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _learn_until(self, goal: int, callbacks: Callbacks) -> None:
        self._goal, self._callbacks = goal, callbacks
        try:
            with self._computing():
                envs = self._envs or self._start_envs()
                with callbacks.started(self):
                    loop.train(self, envs, callbacks)
        except BaseException as error:
            if isinstance(error, DivergedError):
                error.step = self.steps
            self.stop()
            self.close()  # A step may be half done. The next call starts new episodes.
            raise
        finally:
            self._callbacks = Callbacks()

    def _evaluate(self, episodes: int, seed: int, give_up: Callable[[], bool]) -> list[float]:
        if not episodes or give_up():
            return []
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
            return evaluation.play(envs, count, policy, episodes, give_up)

    def _get_training_state(self) -> state.State:
        """All that the rest of training depends on. It is whole only between two steps."""
        self._require_finite_weights()
        with self._computing():
            return {
                "model": self.get_state(),
                "learner": get_attributes(self, self.learner_attributes),
                "memory": get_attributes(self, self.memory_attributes),
                "episodes": self._envs and get_attributes(self, self.episode_attributes),
                "envs": self._envs and self._envs.get_state(),
            }

    def _set_training_state(self, values: state.State, with_experience: bool) -> list[str]:
        """For a new agent. Returns what could not be restored."""
        with self._computing():
            self.set_state(values["model"])
            set_attributes(self, self.learner_attributes, values["learner"])
            self._prepare()
            if not with_experience:
                return ["the stored experience was damaged, and is gathered again"]
            losses = []
            if values["envs"]:
                try:
                    self._start_envs().set_state(values["envs"])
                    set_attributes(self, self.episode_attributes, values["episodes"])
                except NotRepeatable as error:
                    self.close()
                    losses.append(f"{error}, so fresh episodes began")
            set_attributes(self, self.memory_attributes, values["memory"])
            return losses

    def _require_finite_weights(self) -> None:
        networks = [part for part in vars(self).values() if isinstance(part, Module)]
        if not all(np.isfinite(to_numpy(p)).all() for each in networks for p in each.parameters()):
            raise DivergedError("the weights")

    def _seed_for(self, stream: Stream) -> int:
        return int(np.random.SeedSequence((self.config.seed, stream)).generate_state(1)[0])

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with (
            device.using(self.device),
            random.drawing_from(self._generator),
            precision(self.config.precision),
            blas().limit(limits=self.config.threads),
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
    def _take_weights(self, file: Path, values: state.State, is_same_env: bool) -> None: ...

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
    def _improve(self) -> Iterator[Metrics]:
        """Make the updates that are due, while the envs take their step. Yield after each."""

    @abc.abstractmethod
    def _observe(self, step: np.ndarray) -> None: ...


def cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that this process may run on, or as many as its container's quota keeps busy."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    count = len(allowed) or os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # No such cgroup, or its quota is "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            count = min(count, -(-quota // period)) if quota > 0 else count
    return count


@functools.cache
def blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
