"""What the agents share that learn from replay, against a target network."""

import abc
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

import nnet_gpu as nn
from agents.base import offline
from agents.base.acting import PREFILL
from agents.base.agent import Stream
from agents.base.hooks import Callback, Metrics
from agents.base.network_agent import NetworkAgent
from agents.base.parts import Names, parts_of
from agents.base.stacks import DeviceStacks
from agents.config import Need, ReplayConfig, needing
from agents.errors import Setting, UsageError
from agents.networks.builder import target_of
from agents.rules.annealing import AnnealingConfig
from agents.rules.augmentation import Augmentation, AugmentationConfig
from agents.rules.resets import ResetConfig, shapes_of, shrink_and_perturb
from agents.rules.schedules import crossings
from agents.rules.support import SupportWatch
from agents.rules.target_networks import move_towards
from agents.settings import setting
from nnet_gpu import state
from nnet_gpu.capturing import repeat
from replay import Batch, Layout, Replay
from replay.buffer import Draw
from replay.frames import FrameStore
from replay.prioritized import PrioritizedReplay


@dataclass(frozen=True, kw_only=True)
class PrioritizedConfig(ReplayConfig):
    """For an agent whose `update` calls `batch_weights` and `update_priorities`."""

    prioritized: bool = setting(False, "replay large errors more often", also=("prioritised",))
    priority_alpha: float = setting(0.5, "the power of the error in a priority", least=0, most=1)
    priority_beta: float = setting(0.4, "how much of that bias is undone", least=0, most=1)
    priority_steps: int = setting(0, "steps in which beta rises to 1; 0 for never", least=0)

    def idle(self) -> dict[str, Need]:
        priorities = ("priority_alpha", "priority_beta", "priority_steps")
        return super().idle() | needing(
            Setting("prioritized", True), not self.prioritized, *priorities
        )

    def beta_at(self, step: int) -> float:
        risen = min(step / self.priority_steps, 1) if self.priority_steps else 0
        return self.priority_beta + (1 - self.priority_beta) * risen


class ReplayAgent(NetworkAgent):
    """A subclass writes `act` and `update`. The prefill, the batches and the graph are here.

    So are priorities, image shifts, resets and annealing, for one whose config has their settings.
    """

    config: ReplayConfig
    config_type: ClassVar[type[ReplayConfig]] = ReplayConfig
    state_attributes: ClassVar[Names] = ("target",)
    memory_attributes = ("replay", "_prefill_left")
    support_watch: SupportWatch | None = None
    acts_with_target: ClassVar[bool] = False
    """Then `network`, which plays and is saved, is the target. List `online` as state."""

    # For a subclass to write.

    @abc.abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """One gradient step. On a GPU this is recorded as a graph, and its Python then rests."""

    def before_updates(self) -> None:
        """At each step, outside the graph: the place for schedules and resets."""

    def update_options(self, number: int) -> dict[str, Any]:
        """Keywords for the update of this number, from 1. Each set of them has its own graph."""
        return {}

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Each target network, with the one that it follows."""
        return [(self.target, self.online)]

    def reset_networks(self, keep: float) -> None:
        """Each network gets fresh weights of its own, and the optimizer starts again."""
        for network in dict.fromkeys([self.online, self.target]):
            shrink_and_perturb(network, self.make_network(), keep)
        self.optimizer.reset()

    def make_replay(self, **options: Any) -> Replay:
        if isinstance(self.config, PrioritizedConfig) and self.config.prioritized:
            alpha = self.config.priority_alpha
            return PrioritizedReplay(self.replay_layout, alpha=alpha, **options)
        return Replay(self.replay_layout, **options)

    # For it to use.

    @property
    def online(self) -> Any:
        """The network that learns, as against the target."""
        return self._learner if self.acts_with_target else self.network

    @online.setter
    def online(self, network: Any) -> None:
        setattr(self, "_learner" if self.acts_with_target else "network", network)

    @property
    def replay(self) -> Replay:
        if self._replay is None:
            raise RuntimeError("there is no replay buffer until learn is called.")
        return self._replay

    def make_target(self, online: nn.Module, build: Callable[[], nn.Module]) -> Any:
        return target_of(online, build) if self.config.target_sync else online

    def sample_batch(self, sent: Draw | None = None) -> Batch:
        """Scaled for the network. `sent` is one that is on its way from a replay on the host."""
        batch = self.replay.sample(self.scaled_network.scaling, sent)
        images = (self.scaled_network.shaped(stacks.data) for stacks in batch[:2])
        now, later = self.image_augmentation(*images)
        return batch._replace(observations=now, next_observations=later)

    def batch_weights(self) -> nn.Tensor | None:
        """Of the last batch's losses, which undo the bias of drawing by priority."""
        return self._replay.weights() if isinstance(self._replay, PrioritizedReplay) else None

    def batch_masks(self) -> nn.Tensor | None:
        """(batch, actions): what was legal at the last batch's observations, if envs say."""
        return None if self._replay is None else self._replay.drawn_masks_before

    def next_masks(self) -> nn.Tensor | None:
        """(batch, actions): what is legal at the last batch's next observations, if envs say."""
        return None if self._replay is None else self._replay.drawn_masks

    def update_priorities(self, errors: nn.Tensor) -> None:
        """Of the last batch, if replay keeps any."""
        if isinstance(self._replay, PrioritizedReplay):
            self._replay.update(errors)

    # For its user.

    def fill_replay(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        next_observations: Any = None,
    ) -> Self:
        """Add logged steps, as an env gave them: a row for each, one episode after another."""
        columns = observations, actions, rewards, terminated, truncated, next_observations
        self._prefill_left -= offline.fill(self, *columns)
        return self

    def save_replay(self, path: str | os.PathLike[str]) -> None:
        """Write replay's steps, for any agent with the same observations and actions."""
        offline.save(self, path)

    def load_replay(self, path: str | os.PathLike[str]) -> Self:
        """Add the steps that `save_replay` wrote."""
        self._prefill_left -= offline.load(self, path)
        return self

    def learn_offline(self, updates: int, callbacks: Iterable[Callback] = ()) -> Self:
        """So many more updates from what replay holds. `steps` go on as if envs were stepping."""
        steps = offline.steps_for(self, updates)
        self._prefill_left, self.is_offline = 0, True
        try:
            return self.learn(steps, callbacks)
        finally:
            self.is_offline = False

    # Its part in the training loop.

    def build(self) -> None:
        super().build()
        self.target = self.make_target(self.network, self.make_network)
        if self.acts_with_target:
            self._learner, self.network = self.network, self.target
            self.scaled_network = replace(self.scaled_network, network=self.target)
        config = self.config
        self.image_augmentation = Augmentation(config, self.interface.input_shape)
        self.replay_layout = Layout(
            capacity=config.buffer_size,
            frame_shape=self.interface.frame_shape,
            frame_dtype=self.interface.frame_dtype,
            stack=self.interface.stack,
            envs=config.num_envs,
            n_step=config.longest_window,
            action_size=self.actions.count if self.actions.kind == "Box" else 0,
        )
        self._replay: Replay | None = None
        self._prefill_left = config.learning_starts
        self._shapes_as_made = shapes_of(self.online)

    def finish_build(self) -> None:
        try:
            inspect.signature(self.update).bind_partial(Batch)
        except TypeError:
            raise UsageError(
                f"{type(self).__name__}.update takes no batch, but each gradient step is a call of "
                "update(batch). If yours is for something else, give it another name."
            ) from None
        has_resets = isinstance(self.config, ResetConfig) and self.config.reset_every
        is_ours = type(self).reset_networks is ReplayAgent.reset_networks
        if has_resets and is_ours and shapes_of(self.online) != self._shapes_as_made:
            raise UsageError(
                Setting("reset_every"),
                f" takes fresh weights from make_network, and {type(self).__name__}.build changes "
                "the network after that. Make all of it in make_network.",
            )

    def prepare_training(self) -> None:
        super().prepare_training()
        if self._replay is None:
            self._replay = self.make_replay(
                gamma=self.config.gamma,
                batch_size=self.config.batch_size,
                seed=self.seed_for(Stream.REPLAY),
                place=self.config.replay_on,
                pads_with_zeros=self.task.pads_with_zeros,
            )
            if isinstance(self.config, ResetConfig):
                self.config.warn_of_resets()

    def begin_playing(self, frames: np.ndarray) -> None:
        if self.reports.masks is not None:
            self.replay.keep_masks(self.actions.count)
        elif self.replay.masks:
            raise UsageError(
                "replay holds steps with action masks, and this env gives none. To learn from "
                "both, make the agent with ",
                Setting("action_masks", False),
                ".",
            )
        self.replay.start(frames)
        super().begin_playing(frames)
        self.stacks = DeviceStacks(self.task, self.replay.store, self.scaled_network.of_slots)

    def take_first_background(self, frames: np.ndarray) -> None:
        """The prefill will give a better one."""

    def make_stacks(self, frames: np.ndarray) -> DeviceStacks:
        depth, shape = self.interface.stack, self.interface.frame_shape
        store = FrameStore(
            self.device.xp,
            len(frames) * depth,
            shape,
            frames.dtype,
            depth,
            self.task.pads_with_zeros,
        )
        store.start(frames)
        return DeviceStacks(self.task, store, self.scaled_network.of_slots)

    def actions_for_training(self) -> np.ndarray:
        if self.updates or self._prefill_left <= 0:
            return super().actions_for_training()
        config, rng = self.config, self.rng
        if config.prefill_hold > 1:  # The same numbers for the whole stretch, with nothing to save.
            stretch = self.steps // (config.num_envs * config.prefill_hold)
            rng = np.random.default_rng((self.seed_for(Stream.EXPLORATION), stretch))
        return self.checked_actions(self.stacks.observations, rng, PREFILL)

    def run_updates(self) -> Iterator[Metrics]:
        config, replay = self.config, self.replay
        super().run_updates()
        self._reset_and_anneal()
        self.before_updates()
        if isinstance(config, PrioritizedConfig) and isinstance(replay, PrioritizedReplay):
            replay.beta.assign(config.beta_at(self.steps))
        if self._prefill_left > 0 or not len(replay):
            return
        if not (self.updates or self.keeps_background):
            self.background.assign(replay.median_frame())
        before, after = self.steps, self.steps + config.num_envs
        rounds = crossings(before, after, config.train_frequency)
        yield from self._round(rounds * config.gradient_steps)
        for _ in range(crossings(before, after, config.target_sync)):
            self._sync_target()

    def observe_step(self, records: np.ndarray) -> Iterable[Metrics]:
        for part in parts_of(self):
            part.observe_step(records)
        if self.support_watch:
            self.support_watch.see(records, is_last=self.steps_left <= len(records))
        self.replay.add(
            records["action"],
            records["reward"],
            records["frame"],
            terminated=records["terminated"],
            truncated=records["truncated"],
            restarted=self.task.new_stacks(records),
            last_frames=records["last_frame"],
            masks=self.reports.masks_before,
            next_masks=self.reports.masks_after,
        )
        self._prefill_left -= len(records)
        return ()

    def set_model(self, values: state.State) -> None:
        super().set_model(values)
        with self.computing():
            for target, online in self.target_pairs():
                loaded, other = (target, online) if self.acts_with_target else (online, target)
                move_towards(other, loaded, tau=1)

    @nn.capture
    def sample_and_update(self, sent: Draw | None, **options: Any) -> Metrics:
        with self.stepping_optimizers():
            metrics = self.update(self.sample_batch(sent), **options)
        self.replay.forget_draw()
        if not isinstance(metrics, dict):
            raise UsageError(
                f"{type(self).__name__}.update must return a dict of tensors, not {metrics!r}. "
                "Return what super().update(batch) gives."
            )
        return metrics | {"grad_norm": metrics.get("grad_norm", self.optimizer.grad_norm)}

    def _reset_and_anneal(self) -> None:
        """A reset waits until the step after its own, so that an evaluation there comes first."""
        config, steps = self.config, self.steps
        if isinstance(config, ResetConfig) and self.updates and config.is_reset_due(steps):
            self.reset_networks(config.reset_keep)
        if isinstance(config, AnnealingConfig) and config.anneal_steps:
            self.replay.set_horizon(*config.horizon_at(steps))
        elif config.longest_window > config.n_step:
            self.replay.set_horizon(config.n_step, config.gamma)
        if isinstance(config, AugmentationConfig) and config.shift_until:
            self.image_augmentation.most = config.shift_at(steps)

    def _round(self, count: int) -> Iterator[Metrics]:
        """So many updates. They are one launch, unless Python must run between them."""
        is_one_by_one = (
            self.replay.uploader
            or self.active_callbacks.overriding("on_update")
            or type(self).update_options is not ReplayAgent.update_options
        )
        while count:
            if is_one_by_one:
                options = self.update_options(self.updates + 1)
                made, metrics = 1, self.sample_and_update(self.replay.send_ahead(), **options)
            else:
                made, metrics = repeat(self.sample_and_update, count, None)
            count -= made
            self.updates += made - 1  # The loop counts the last, whose metrics it gets.
            yield metrics

    @nn.capture
    def _sync_target(self) -> None:
        for target, online in self.target_pairs():
            move_towards(target, online, self.config.tau)
