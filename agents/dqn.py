"""Deep Q-learning (Mnih et al., 2015)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import nnet_gpu as nn
from agents import presets, settings
from agents.actor import Actor
from agents.agent import Agent, Stream
from agents.config import DQNConfig
from agents.custom_model import CustomModel, ModelSource
from agents.exploration import EpsilonSchedule
from agents.network_builder import NetworkBuilder
from agents.q_function import QFunction
from agents.td import td_loss
from agents.training.callbacks import Metrics
from agents.training.evaluation import Policy
from agents.training.loop import crossings
from agents.update_rules import move_towards
from envs.task import EnvSource
from nnet_gpu import device, optim, state, streams
from replay import Batch, Layout, Replay, kernels
from replay.buffer import Draw

SCALES = {"background": 1 / 64, "unit": 1 / 255, "none": 1.0}


class DQN(Agent):
    """Q(s, a) is regressed to r + γ maxₐ′ Q_target(s′, a′), on transitions drawn from replay.

    `env` is a game's name, a Gymnasium id, or a function that makes an environment. `model` builds
    a torso of your own from the observations' shape; it is checked before training unless `check`
    is False. The other keywords are the fields of `DQNConfig`.
    """

    name = "dqn"
    config: DQNConfig
    config_type = DQNConfig
    learner_attributes = (
        *Agent.learner_attributes,
        *("target", "optimizer", "_rng", "_keeps_background"),
    )
    memory_attributes = ("replay", "_prefill_left")
    episode_attributes = ("_actor",)

    def __init__(
        self,
        env: EnvSource = "pong",
        *,
        model: ModelSource | None = None,
        check: bool = True,
        **given: Any,
    ) -> None:
        given = settings.read(DQNConfig, given)
        place = device.find(given["device"]) if "device" in given else device.current()
        task, config = presets.resolve(env, given, self.name, place.is_gpu)
        super().__init__(task, config, place)
        if not isinstance(task.action_space, gymnasium.spaces.Discrete):
            raise ValueError(
                f"{self.name} chooses among a few actions, but this environment's are "
                f"{task.action_space}. Use one with a Discrete action space."
            )
        self._actions, self._first_action = int(task.action_space.n), int(task.action_space.start)
        self.custom_model = None if model is None else CustomModel(model)
        self._builder = NetworkBuilder(task, self.config, self._actions, self.custom_model)
        self._needs_check = check and model is not None
        self._schedule = _epsilon_schedule(config)
        self._rng = np.random.default_rng(self._seed_for(Stream.EXPLORATION))
        self._keeps_background = False
        self._prefill_left = config.learning_starts
        self._replay: Replay | None = None
        self.replay_layout = Layout(
            config.buffer_size,
            task.frame_shape,
            task.frame_dtype,
            task.stack,
            config.num_envs,
            config.n_step,
        )
        with self._computing():
            self.online = self._builder.build()
            self.target = (
                self._builder.build_target(self.online) if config.target_sync else self.online
            )
            self.optimizer = _optimizer(config, self.online.parameters())
            self._background = nn.Buffer(np.zeros(task.frame_shape, np.float32))
        scaling = kernels.Scaling(self._background.data, SCALES[config.input_scaling])
        self._q = QFunction(self.online, scaling, task.input_shape)

    # The algorithm.

    def next_value(self, next_observations: nn.Tensor) -> nn.Tensor:
        """What each next observation is worth."""
        return self.target(next_observations).max(axis=-1)

    def _next_values(self, batch: Batch) -> nn.Tensor:
        with nn.no_grad(), self.online.evaluating():
            return self.next_value(self._q.as_input(batch.next_observations))

    @nn.capture
    def _update(self, sent: Draw | None) -> Metrics:
        batch = self.replay.sample(self._q.scaling, sent)
        next_values = streams.fork(self._next_values, batch)
        td = td_loss(
            self.online(self._q.as_input(batch.observations)),
            batch.actions,
            batch.returns,
            batch.discounts,
            streams.join(next_values),
            loss=self.config.loss,
            delta=self.config.max_td_error,
            reduction=self.config.loss_reduction,
        )
        self.optimizer.minimize(td.loss)
        return {"td_loss": td.loss, "q_values": td.q_taken}

    @nn.capture
    def _sync_target(self) -> None:
        move_towards(self.target, self.online, self.config.tau)

    # Its part in the training loop.

    def _act(self) -> np.ndarray:
        return self._actor.act(self.epsilon if self.updates or self._prefill_left <= 0 else 1.0)

    def _improve(self) -> Iterator[Metrics]:
        config = self.config
        if self._prefill_left > 0 or not len(self.replay):
            return
        if config.input_scaling == "background" and not (self.updates or self._keeps_background):
            self._background.assign(self.replay.median_frame())
        before, after = self.steps, self.steps + config.num_envs
        for _ in range(crossings(before, after, config.train_frequency) * config.gradient_steps):
            yield self._update(self.replay.send_ahead()) | {"grad_norm": self.optimizer.grad_norm}
        for _ in range(crossings(before, after, config.target_sync)):
            self._sync_target()

    def _observe(self, step: np.ndarray) -> None:
        self._actor.see(step)
        self.replay.add(
            step["action"],
            step["reward"],
            step["frame"],
            terminated=step["terminated"],
            truncated=step["truncated"],
            restarted=step["restarted"],
            last_frames=step["last_frame"],
        )
        self._prefill_left -= len(step)

    def _prepare(self) -> None:
        if self._needs_check:
            self.check()
        if self._replay is None:
            self._replay = Replay(
                self.replay_layout,
                gamma=self.config.gamma,
                batch_size=self.config.batch_size,
                seed=self._seed_for(Stream.REPLAY),
                place=self.config.replay_on,
            )

    def _begin(self, frames: np.ndarray) -> None:
        self.replay.start(frames)
        self._actor = Actor(self.task, self._q, self._actions, frames, self._rng)

    # Using it.

    @property
    def epsilon(self) -> float:
        """The chance of a random action at this step, once the prefill is over."""
        return self._schedule(self.steps)

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            raise RuntimeError("there is no replay buffer until learn is called.")
        return self._replay

    def q_values(self, observation: Any) -> np.ndarray:
        """One number for each action."""
        frames, xp = self.task.frames_of(observation), self.device.xp
        with self._computing():
            slots = xp.arange(len(frames), dtype=np.int32)[np.newaxis]
            return nn.to_numpy(self._q(xp.asarray(frames), slots))[0]

    def predict(self, observation: Any) -> int:
        return self._first_action + int(self.q_values(observation).argmax())

    def check(self) -> None:
        """Try the network out with `testing.check_module`. It trains nothing."""
        with self._computing():
            self._builder.check(self.online, self._q.scaling.scale)
        self._needs_check = False

    def get_state(self) -> state.State:
        return super().get_state() | {
            "network": self.online.get_state(),
            "background": nn.to_numpy(self._background),
        }

    def set_state(self, values: state.State) -> None:
        with self._computing():
            self.online.set_state(values["network"])
            self.target.set_state(values["network"])
            self._background.assign(values["background"])
        super().set_state(values)

    def _take_weights(self, file: Path, values: state.State, is_same_env: bool) -> None:
        if (actions := len(values["network"]["head.bias"])) != self._actions:
            raise ValueError(
                f"{file} chooses among {actions} actions, and this env has {self._actions}. "
                "Use a model of a game with as many, or --actions full for both."
            )
        self.online.set_state(values["network"])
        self.target.set_state(values["network"])
        # The weights expect the background that they were trained on, but another game has its own.
        if is_same_env and values["background"].any() and self.config.input_scaling == "background":
            self._background.assign(values["background"])
            self._keeps_background = True

    def _evaluation_policy(self, rng: np.random.Generator, frames: np.ndarray) -> Policy:
        actor = Actor(self.task, self._q, self._actions, frames, rng)
        return Policy(lambda: actor.act(self.config.eval_epsilon), actor.see)


def _epsilon_schedule(config: DQNConfig) -> EpsilonSchedule:
    return EpsilonSchedule(
        config.epsilon_schedule,
        config.epsilon_start,
        config.epsilon_end,
        config.epsilon_steps,
        config.epsilon_delay,
        config.epsilon_final,
        config.epsilon_final_steps,
    )


def _optimizer(config: DQNConfig, parameters: list[nn.Parameter]) -> optim.Optimizer:
    shared: dict[str, Any] = {
        "lr": config.learning_rate,
        "max_grad_norm": config.max_grad_norm or None,
        "max_grad_value": config.max_grad_value or None,
    }
    if config.optimizer == "sgd":
        return optim.SGD(parameters, **shared)
    shared["eps"] = config.optimizer_eps
    if config.optimizer == "rmsprop":
        return optim.RMSProp(parameters, alpha=0.95, centered=True, eps_inside_root=True, **shared)
    return optim.Adam(parameters, **shared)
