"""What all agents share: settings, environments, learning, evaluating and saving."""

import abc
import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from agents import own_envs, settings
from agents.base import (
    acting,
    checkpoint,
    configuring,
    copying,
    evaluation,
    loop,
    model_file,
    playing,
    progress,
    saved_attributes,
    training_envs,
    transfer,
)
from agents.base.acting import Occasion
from agents.base.all_optimizers import Optimizers
from agents.base.hooks import Callback, Callbacks, Metrics, StopAfter
from agents.base.logbook import Logbook
from agents.base.parts import Count, EpsilonAgent, LastMetrics, Names, Part, Tables, parts_of
from agents.base.stacks import HostStacks
from agents.base.stopwatch import Stopwatch
from agents.base.streams import Stream
from agents.config import AgentConfig
from agents.errors import DivergedError
from agents.rules.exploration import epsilon_greedy
from agents.spaces.interface import Interface
from agents.transformers import Transformer
from agents.user_code import UserCode
from envs.copies import Wrap
from envs.task import EnvSource, Task
from envs.vector import Reports, VectorEnv
from nnet_gpu import cpu_backend, device, precision, random, state
from nnet_gpu.autograd import clock
from nnet_gpu.kernels import threads
from replay.rollouts import MaskedStep, Step


class Agent(abc.ABC):
    """A subclass has a `name`, writes `act` and `learn_from`, and lists what it keeps.

    `env` is a game's name, a Gymnasium id, or a function that makes an environment, and each of
    `wrappers` makes an environment of an environment. The other keywords are the fields of
    `config_type`. Those that are `inherited`, as from a file, take the place of its own defaults,
    and so are not refused where they do nothing.
    """

    name: ClassVar[str]
    """As on the command line and in saved files."""
    config_type: ClassVar[type[AgentConfig]] = AgentConfig
    action_kinds: ClassVar[Names] = ("Discrete", "Box")
    switches: ClassVar[dict[str, Any]] = {}
    """The settings by which it differs from its parent."""

    # Names of attributes. A subclass's add to its parents'.
    model_attributes: ClassVar[Names] = ()
    """What playing needs. Model files keep these."""
    state_attributes: ClassVar[Names] = (
        "rng",
        "_generator",
        "_origin",
        "recent_returns",
        "stopwatch",
    )
    """What learning needs besides. Checkpoints keep these, and the two kinds below."""
    memory_attributes: ClassVar[Names] = ()
    """Past experience, which can be gathered again if it is lost."""
    episode_attributes: ClassVar[Names] = ("stacks",)
    """What belongs to the episodes in progress, and `begin_episodes` makes anew."""

    custom_model: UserCode | None = None
    custom_critic: UserCode | None = None
    explainer: Part | None = None
    is_offline = False
    """While `learn_offline` runs: no env steps, and `infos` is not renewed."""
    steps, updates, episodes = Count(), Count(), Count()
    last_metrics = LastMetrics()
    """Of the newest update of the step just taken, if it had any."""
    history = Tables()
    """Its training's "episodes", "metrics" and "evaluations", each as a dict of columns."""

    def __init_subclass__(cls, **options: Any) -> None:
        """A class that combines agents has the settings and switches of each, or its own."""
        super().__init_subclass__(**options)
        parents = [base for base in cls.__bases__ if issubclass(base, Agent)]
        if len(parents) > 1 and "config_type" not in vars(cls):
            cls.config_type = settings.combined([each.config_type for each in parents])
        if len(parents) > 1 and "switches" not in vars(cls):
            cls.switches = {n: x for each in reversed(parents) for n, x in each.switches.items()}

    def __init__(
        self,
        env: EnvSource = "pong",
        *,
        transformers: Iterable[Transformer] = (),
        wrappers: Iterable[Wrap] = (),
        inherited: dict[str, Any] | None = None,
        **given: Any,
    ) -> None:
        own, inherited = list(transformers), inherited or {}
        has_own_torso = bool(self.user_torsos())
        wraps = (wrappers,) if callable(wrappers) else tuple(wrappers or ())
        self.task, self.config, self.device = configuring.resolve(
            type(self), env, inherited, given, own, has_own_torso, wraps
        )
        self._chosen = {n for n, x in (inherited | given | self.switches).items() if x is not None}
        self.set_up(configuring.transformers(self.config, own))

    def set_up(self, transformers: list[Transformer]) -> None:
        """Make all that follows from the task, the settings and the device."""
        self.interface = Interface(self.task, transformers)
        self.actions = self.interface.actions
        configuring.require_suitable(type(self), self.actions)
        self.rng = np.random.default_rng(self.seed_for(Stream.EXPLORATION))
        self._sampling_rng = np.random.default_rng(self.seed_for(Stream.SAMPLING))
        with device.using(self.device):
            self._generator = random.Generator(self.seed_for(Stream.NETWORKS))
            self._spare_generator = random.Generator(0)
        self.steps = self.updates = self.episodes = 0
        self.recent_returns: list[float] = []
        """Of the last 20 training games."""
        self.last_metrics = {}
        self.stopwatch, self.loss_check = Stopwatch(), loop.LossCheck()
        self.logbook, self.all_optimizers = Logbook(), Optimizers()
        self._goal = 0
        self._origin: dict[str, Any] = {}
        self.active_callbacks = Callbacks()
        self.training_envs: VectorEnv | None = None
        self.reports = Reports()
        self.has_experience = False
        self.learned_under_masks = False
        with self.computing():
            self.build()
        with self.computing(self.config.seed):
            self.finish_build()
        self.all_optimizers.gather(self)
        self._as_built = saved_attributes.unlisted_arrays(self)

    # For a subclass to write.

    @classmethod
    def defaults(cls, task: Task, given: dict[str, Any], on_gpu: bool) -> dict[str, Any]:
        """The settings that suit this environment."""
        return {"total_timesteps": 100_000, "num_envs": 1}

    def build(self) -> None:  # noqa: B027
        """Make tables, networks and optimizers."""

    def finish_build(self) -> None:  # noqa: B027
        """Fit the parts together and check them, now that every subclass has made its own."""

    def begin_episodes(self) -> None:  # noqa: B027
        """Every env starts an episode, and any that was in progress will never end."""

    @abc.abstractmethod
    def act(self, observations: Any, rng: np.random.Generator, explore: bool) -> np.ndarray:
        """An action for each row: an index, or for a Box its numbers, with ±1 as the bounds.

        Evaluation and `predict` call it too, so it must change nothing.
        """

    def choose_actions(
        self, observations: Any, rng: np.random.Generator, occasion: Occasion
    ) -> np.ndarray:
        """Every action comes from here: `act`'s, or with the occasion's ε a random one."""
        if occasion.epsilon is None:
            return self.act(observations, rng, occasion.explore)

        def ask() -> np.ndarray:
            return self.actions.checked(self.act(observations, rng, occasion.explore), rows)

        rows = len(observations)
        return epsilon_greedy(ask, rows, self.actions, occasion.epsilon, rng)

    def learn_from(self, step: Step) -> Iterable[Metrics] | None:
        """Take in a step of all the envs. Yield a dict of tensors after each update."""
        return None

    # For it to use.

    def log(self, name: str, value: Any) -> None:
        """A number is logged at this step. A tensor is averaged on the device, and read later."""
        with device.using(self.device):
            self.logbook.add(name, value)

    @contextlib.contextmanager
    def stepping_optimizers(self) -> Iterator[None]:
        """Around a captured update: step any further optimizer that it leaves with gradients."""
        began = next(clock)
        yield
        self.all_optimizers.step_others(self, began)

    # For its user.

    def learn(
        self,
        steps: int | None = None,
        callbacks: Callback | Iterable[Callback] = (),
        *,
        episodes: int | None = None,
        progress_bar: bool | None = None,
    ) -> Self:
        """Train for so many more steps or episodes, whichever ends first, or `total_timesteps`.

        It stops at the first step of all the envs that reaches the sum of the steps asked for, so
        two calls end exactly where one longer call would. A notebook gets a bar unasked.
        """
        more, episodes = configuring.budget(self.config, steps, episodes)
        first = [StopAfter(self.episodes + episodes)] if episodes else []
        given = list(Callbacks(callbacks).by_name.values())
        last = progress.bars(progress_bar, episodes if steps is None else None, given)
        self.learn_until(self._goal + more, Callbacks([*first, *given, *last]))
        return self

    def stop(self) -> None:
        """For a callback: end `learn` when this step is over."""
        self._goal = self.steps

    @property
    def is_done(self) -> bool:
        """Whether `learn` has no more steps to take."""
        return self.steps >= self._goal

    @property
    def steps_left(self) -> int:
        return self._goal - self.steps

    @property
    def infos(self) -> list[dict[str, Any]]:
        """Each env's `info` of the step just taken, also where that ended an episode."""
        return [self.reports.info(env) for env in range(len(self.reports.records))]

    def predict(
        self,
        observation: Any,
        deterministic: bool = True,
        mask: Any = None,
        *,
        epsilon: float | None = None,
        batch: bool | None = None,
    ) -> Any:
        """The best action, or one that explores, as the env takes it. A batch gets an array.

        `mask` is the env's `info["action_mask"]`, or for a batch one for each observation.
        """
        occasion = acting.playing(deterministic, epsilon)
        return acting.predict(self, observation, mask, batch, self._sampling_rng, occasion)

    def evaluate(
        self, episodes: int = 10, seed: int | None = None, *, epsilon: float | None = None
    ) -> list[float]:
        """The unclipped return of each of `episodes` whole games. It changes nothing in the agent.

        The same weights and seed, by default the agent's own, always give the same returns.
        """
        seed = self.config.seed if seed is None else seed
        return self.evaluation_returns(episodes, seed, lambda: False, epsilon)

    def play_episodes(
        self,
        episodes: int = 1,
        *,
        deterministic: bool = True,
        seed: int | None = None,
        epsilon: float | None = None,
    ) -> list[playing.History]:
        """Play so many whole games, learning nothing, and return all that happened in each."""
        return playing.play(self, acting.playing(deterministic, epsilon), seed, episodes=episodes)

    def play_steps(
        self,
        steps: int,
        *,
        deterministic: bool = True,
        seed: int | None = None,
        epsilon: float | None = None,
    ) -> list[playing.History]:
        """As `play_episodes`, for so many steps. The last game may be unfinished."""
        return playing.play(self, acting.playing(deterministic, epsilon), seed, steps=steps)

    def set_env(self, env: EnvSource, env_kwargs: Any = None) -> None:
        """From now on, learn and play in another environment with the same shapes and actions."""
        if self.active_callbacks.by_name:
            raise RuntimeError(
                "learn is running. Call agent.stop(), and set_env when it has ended."
            )
        keywords = settings.read(AgentConfig, {"env_kwargs": env_kwargs or ""})
        source = own_envs.source_for(env, **keywords)
        task = Task(source, self.task.protocol, self.config.view, self.task.wrappers)
        self.task.require_like(task)
        self.close()
        self.task = self.interface.task = task
        self.config = dataclasses.replace(self.config, **keywords)

    def init_from(
        self, path: str | os.PathLike[str], allow_other_env: bool = False, torso_only: bool = False
    ) -> Self:
        """Take the weights of a saved model or a run folder, or its torso's, and nothing else.

        A new agent whose network was left to the defaults is built again as the saved one's.
        """
        file, values = model_file.read(path)
        if not torso_only:
            model_file.require_fit(
                file, values, self.task.name, self.actions.count, allow_other_env
            )
        shape = transfer.shape_to_take(self, self._chosen, file, values, torso_only)
        with transfer.built_again(self, shape, file):
            if torso_only:
                values = transfer.with_torso_of(self, file, values)
            with model_file.taking_weights(file, values, self.config):
                self.set_model(values)
        self._origin = {"init_from": str(file.resolve()), "allow_other_env": allow_other_env}
        self._origin |= {"torso_only": True} if torso_only else {}
        self.after_init_from(is_same_env=values["env"] == self.task.name)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that is needed to play. `agents.load` reads it."""
        saved_attributes.warn_of_changed_arrays(self, self._as_built)
        state.save(path, self.get_state(), kind="agent")

    def get_state(self) -> state.State:
        return model_file.state_of(self)

    def set_state(self, values: state.State) -> None:
        model_file.require_wrappers(values, len(self.task.wrappers))
        self.set_model(values)
        self.learned_under_masks = bool(values.get("learned_under_masks"))
        self.steps = self._goal = int(values["steps"])
        self.updates, self.episodes = int(values["updates"]), int(values.get("episodes", 0))

    def get_checkpoint(self) -> state.State:
        """All that the rest of its training depends on. That is whole only between two steps."""
        return checkpoint.get(self)

    def set_checkpoint(self, values: state.State, with_experience: bool = True) -> list[str]:
        """Into a new agent. Returns what could not be restored."""
        return checkpoint.restore(self, values, with_experience)

    def schedule_values(self) -> dict[str, float]:
        """What its schedules have come to, for the progress line and the logs."""
        return {"epsilon": self.epsilon} if isinstance(self, EpsilonAgent) else {}

    @property
    def weights_origin(self) -> dict[str, Any]:
        """The settings with which `init_from` gave it its first weights, if it did."""
        return self._origin

    def close(self) -> None:
        """End the emulators' processes now, rather than when the agent is collected."""
        if self.training_envs:
            self.training_envs.close()
            self.training_envs = None

    def free_env(self) -> None:
        """Before it plays. An env that can be open only once must leave training's episode."""
        training_envs.free(self)

    def __repr__(self) -> str:
        if "logbook" not in vars(self):  # It is still being made, as a traceback may show it.
            return super().__repr__()
        env = self.task.name or self.task.env_class.__name__
        return f"<{type(self).__name__} for {env} on {self.device.name}: {progress.so_far(self)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copying.deep_copy(self, memo)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError("an agent cannot be pickled. Use agent.save(path) and agents.load(path).")

    # The training loop calls these three, in this order.

    def actions_for_training(self) -> np.ndarray:
        return self.checked_actions(self.stacks.observations, self.rng, acting.TRAINING)

    def run_updates(self) -> Iterable[Metrics]:
        """The updates that need not wait for the step that the envs are taking."""
        if vars(self.config).get("lr_schedule", "constant") != "constant":
            self.all_optimizers.follow_schedule(self)
        return ()

    def observe_step(self, records: np.ndarray) -> Iterable[Metrics]:
        updates = self.learn_from(self.stacks.see(records)) or ()
        return [updates] if isinstance(updates, dict) else updates  # Returned, not yielded.

    # And what surrounds it.

    def with_masks(self, step: Step) -> Any:
        """The step just taken, as a `MaskedStep` if the envs give masks."""
        before, after = self.reports.masks_before, self.reports.masks_after
        return step if before is None or after is None else MaskedStep(*step, before, after)

    def prepare_training(self) -> None:  # noqa: B027
        """Claim the memory that training needs, before any process starts."""

    def begin_playing(self, frames: np.ndarray) -> None:
        self.stacks = self.make_stacks(frames)
        self.begin_episodes()
        for part in parts_of(self):
            part.begin_playing(frames)

    def make_stacks(self, frames: np.ndarray) -> Any:
        return HostStacks(self.interface, frames)

    def start_envs(self) -> VectorEnv:
        return training_envs.start(self, "action_masks" in self._chosen)

    def learn_until(self, goal: int, callbacks: Callbacks) -> None:
        self._goal, self.active_callbacks = goal, callbacks
        try:
            with self.computing():
                envs = None if self.is_offline else self.training_envs or self.start_envs()
                with callbacks.started(self):
                    loop.train(self, envs, callbacks)
        except BaseException as error:
            if isinstance(error, DivergedError):
                error.step = self.steps
            self.stop()
            self.close()  # A step may be half done. The next call starts new episodes.
            raise
        finally:
            self.active_callbacks = Callbacks()

    def checked_actions(
        self, observations: Any, rng: np.random.Generator, occasion: Occasion
    ) -> np.ndarray:
        """For whatever plays an agent: `choose_actions`, with its input and its answer seen to."""
        return acting.actions_for(self, observations, rng, occasion)

    def evaluation_returns(
        self, episodes: int, seed: int, give_up: Callable[[], bool], epsilon: float | None = None
    ) -> list[float]:
        return evaluation.returns(self, episodes, seed, give_up, epsilon)

    def set_model(self, values: state.State) -> None:
        model_file.take(self, values)

    def after_init_from(self, is_same_env: bool) -> None:  # noqa: B027
        """After `init_from`."""

    def user_torsos(self) -> dict[str, UserCode]:
        """The user's torsos, under the keywords that pass them."""
        torsos = {"model": self.custom_model, "critic_model": self.custom_critic}
        return {name: code for name, code in torsos.items() if code}

    def user_functions(self) -> dict[str, Any]:
        """The user's functions, under the keywords that pass them."""
        return {"wrappers": self.task.wrappers} if self.task.wrappers else {}

    def seed_for(self, stream: Stream) -> int:
        return int(np.random.SeedSequence((self.config.seed, stream)).generate_state(1)[0])

    @contextlib.contextmanager
    def computing(self, seed: int | None = None) -> Iterator[None]:
        """With a seed, the engine's random numbers are not training's, which stay as they are."""
        with (
            device.using(self.device),
            random.drawing_from(self._generator if seed is None else self._spare_generator),
            precision(self.config.precision),
            cpu_backend(self.config.cpu_backend),
            threads.limited_to(self.config.threads),
        ):
            if seed is not None:  # In place, so that the graphs that hold it stay good.
                self._spare_generator.set_state(random.Generator(seed).get_state())
            yield
