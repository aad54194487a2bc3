"""DQN's settings, and whole recipes by name, each as its differences from the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agents import settings
from agents.base.replay_agent import PrioritizedConfig
from agents.config import (
    BeliefConfig,
    EpsilonConfig,
    Need,
    Products,
    needing,
)
from agents.errors import Setting, UsageError
from agents.networks.builder import network_for
from agents.networks.torsos import is_a_screen
from agents.rules.annealing import AnnealingConfig
from agents.rules.augmentation import AugmentationConfig
from agents.settings import setting
from envs import minatar
from envs.task import Task

Preset = Literal[
    "general",
    "general-gpu",
    "fast",
    "laptop",
    "nature",
    "dopamine",
    "cleanrl",
    "rainbow",
    "atari100k",
    "minatar",
    "classic",
]
DEFAULT_RECIPES = ("general", "general-gpu")


@dataclass(frozen=True, kw_only=True)
class DQNConfig(
    BeliefConfig, EpsilonConfig, AnnealingConfig, AugmentationConfig, PrioritizedConfig
):
    preset: Preset = setting("fast", "where all the other settings start from")
    loss: Literal["huber", "mse"] = setting("huber", "the loss on the TD error")
    max_td_error: float = setting(1.0, "where the Huber loss clips the TD error", above=0)
    loss_reduction: Literal["mean", "sum"] = setting("mean", "how a batch's losses combine")

    double: bool = setting(False, "the online network picks the next action")
    dueling: bool = setting(
        False, "Q is a state's value plus each action's advantage", role="model"
    )
    split_streams: bool = setting(
        False, "each of those two has its own last hidden layer", role="model"
    )
    shared_bias: bool = setting(False, "the last layer has one bias for all actions", role="model")
    noisy: bool = setting(False, "explore by learned noise in the dense layers", role="model")
    noisy_sigma: float = setting(0.5, "how strong that noise starts", above=0, role="start")
    distributional: bool = setting(
        False, "learn the return's distribution", also=("c51",), role="model"
    )
    atoms: int = setting(51, "values that the return can take", least=2, most=1000, role="model")
    v_min: float = setting(-10.0, "the least of them", role="meaning")
    v_max: float = setting(10.0, "the most", role="meaning")

    belief_frequency: int = setting(8, "steps between updates of the belief map", least=1)
    belief_width: int = setting(
        128, "units in each layer of its network", least=1, most=16_384, role="model"
    )
    belief_batch_size: int = setting(64, "steps in each of its updates", least=1, most=65_536)
    belief_learning_rate: float = setting(4e-3, "the rate of its Adam", above=0)
    belief_tau: float = setting(0.03, "how far each update moves its target", above=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.v_min >= self.v_max:
            raise UsageError(
                Setting("v_min"),
                " must be below ",
                Setting("v_max"),
                f", not {self.v_min} and {self.v_max}.",
            )

    @classmethod
    def giving_way(
        cls, defaults: Mapping[str, Any], given: Mapping[str, Any], is_transformed: bool
    ) -> dict[str, Any]:
        """Whoever asks only for `n_step=1` or `target_sync=1000` means 1-step returns, and a copy.

        So does a subclass whose `defaults` differ from the recipe.
        """
        if defaults.get("preset") not in DEFAULT_RECIPES:
            return {}
        recipe = settings.defaults(DQNConfig) | PRESETS[defaults["preset"]]
        asked = {name: x for name, x in defaults.items() if x != recipe.get(name)} | dict(given)
        values, is_annealed = recipe | asked, "anneal_steps" in asked
        is_cramped = values["buffer_size"] < values["num_envs"] * values["n_step_start"]
        parts: list[tuple[Any, str, Any]] = [
            (is_cramped or ("n_step" in asked and not is_annealed), "n_step_start", 0),
            ("gamma" in asked and not is_annealed, "gamma_start", 0.0),
            ("target_sync" in asked, "tau", 1.0),
            (asked.get("tau") == 1, "target_sync", DQNConfig.target_sync),
            ("image_shift" in asked, "shift_until", 0),
            ("lr_schedule" in asked, "lr_final", DQNConfig.lr_final),
            ("optimizer" in asked, "weight_decay", 0.0),
            (asked.get("shared_bias"), "dueling", False),
            (is_transformed or asked.get("normalize_observations"), "image_shift", 0),
        ]
        return {name: value for holds, name, value in parts if holds and name not in asked}

    @property
    def has_plain_head(self) -> bool:
        return not (self.dueling or self.noisy or self.distributional)

    def products(self, inputs: int) -> Products:
        shares = self.batch_size * self.atoms**2 * self.distributional
        return super().products(inputs) | {
            ("a batch of distributions", "batch_size", "atoms"): shares
        }

    def idle(self) -> dict[str, Need]:
        return (
            super().idle()
            | needing(Setting("loss", "huber"), self.loss != "huber", "max_td_error")
            | needing(Setting("distributional", False), self.distributional, "loss", "max_td_error")
            | needing(Setting("dueling", True), not self.dueling, "split_streams")
            | needing(
                "a head that is not dueling, noisy or distributional",
                not self.has_plain_head,
                "shared_bias",
            )
            | needing(Setting("noisy", True), not self.noisy, "noisy_sigma")
            | needing(
                Setting("distributional", True), not self.distributional, "atoms", "v_min", "v_max"
            )
            | needing(
                Setting("beliefs", True),
                not self.beliefs,
                "bins",
                "low",
                "high",
                "belief_frequency",
                "belief_width",
                "belief_batch_size",
                "belief_learning_rate",
                "belief_tau",
            )
        )


# A fresh random action at every step never gets Freeway's chicken to its first reward.
_FAST = {"terminal_on_life_loss": True, "prefill_hold": 32}

# One recipe for every game. docs/results.md has what each part was worth.
_GENERAL = {
    **_FAST,
    "image_shift": 2,
    "n_step_start": 10,
    "gamma_start": 0.97,
    "learning_rate": 3e-4,
    "lr_schedule": "linear",
    "lr_final": 0.2,
}

# What the published recipes share.
_PUBLISHED = {
    "num_envs": 1,
    "n_step": 1,
    "buffer_size": 1_000_000,
    "input_scaling": "unit",
    "weight_init": "fan-in",
    "max_grad_norm": 0.0,
}

# How DeepMind's agents play and see a game.
_DEEPMIND = {
    "terminal_on_life_loss": True,
    "fire": False,
    "max_in_color": True,
    "resize": "bilinear",
    "stack_start": "zeros",
}

PRESETS: dict[str, dict[str, Any]] = {
    "general": {
        **_GENERAL,
        "total_timesteps": 1_000_000,
        "network": "whole-small",
        "layer_norm": "dense",
        "dueling": True,
        "weight_decay": 0.1,
        "num_envs": 8,
        "buffer_size": 300_000,
        "learning_starts": 4_000,
        "target_sync": 32,
        "tau": 0.04,
        "epsilon_steps": 20_000,
        "anneal_steps": 100_000,
        # Shifts stretch scarce data, but hide exactly where things are, which fine play needs.
        "shift_until": 100_000,
        "lr_steps": 200_000,
    },
    # A GPU's update is bound by its launches, so this leaves out the parts that would add many.
    "general-gpu": {
        **_GENERAL,
        "buffer_size": 500_000,
        "anneal_steps": 400_000,
        "shift_until": 400_000,
        "lr_steps": 2_000_000,
    },
    "fast": _FAST,
    "laptop": {
        **_FAST,
        "total_timesteps": 1_000_000,
        "network": "small",
        "num_envs": 8,
        "buffer_size": 300_000,
        "learning_starts": 5_000,
        "train_frequency": 8,
        "n_step": 3,
        "gamma": 0.97,
        "target_sync": 2_000,
        "learning_rate": 1.5e-4,
        "epsilon_steps": 100_000,
    },
    # Mnih et al., 2015.
    "nature": {
        **_PUBLISHED,
        **_DEEPMIND,
        "learning_starts": 50_000,
        "target_sync": 10_000,
        "loss_reduction": "sum",
        "optimizer": "rmsprop",
        "optimizer_eps": 0.01,
        "epsilon_end": 0.1,
        "epsilon_delay": 50_000,
        "epsilon_steps": 1_000_000,
        "eval_epsilon": 0.05,
    },
    # Castro et al., 2018: the JAX agent.
    "dopamine": {
        **_PUBLISHED,
        "sticky_actions": 0.25,
        "noop_max": 0,
        "fire": False,
        "stack_start": "zeros",
        "padding": "same",
        "weight_init": "xavier",
        "learning_starts": 20_000,
        "target_sync": 8_000,
        "loss": "mse",
        "learning_rate": 6.25e-5,
        "optimizer_eps": 1.5e-4,
        "epsilon_delay": 20_000,
        "epsilon_steps": 250_000,
    },
    # Huang et al., 2022: dqn_atari.py.
    "cleanrl": {
        **_PUBLISHED,
        "terminal_on_life_loss": True,
        "max_in_color": True,
        "start_style": "sb3",
        "learning_starts": 80_000,
        "loss": "mse",
        "learning_rate": 1e-4,
        "optimizer_eps": 1e-8,
        "epsilon_steps": 1_000_000,  # A tenth of its default run.
        "eval_epsilon": 0.01,
    },
    # Hessel et al., 2018. The switches are the agent's.
    "rainbow": {
        **_PUBLISHED,
        **_DEEPMIND,
        "total_timesteps": 50_000_000,
        "split_streams": True,
        "n_step": 3,
        "learning_starts": 20_000,
        "target_sync": 8_000,
        "learning_rate": 6.25e-5,
        "optimizer_eps": 1.5e-4,
        "max_grad_norm": 10.0,
        "epsilon_steps": 250_000,
    },
    # The protocol of Kaiser et al., 2020, with what Dopamine's agents for it share.
    "atari100k": {
        **_PUBLISHED,
        "total_timesteps": 100_000,
        "terminal_on_life_loss": True,
        "fire": False,
        "stack_start": "zeros",
        "weight_init": "xavier",
        "n_step": 10,
        "buffer_size": 100_000,
        "learning_starts": 1_600,
        "train_frequency": 1,
        "target_sync": 2_000,
        "learning_rate": 1e-4,
        "optimizer_eps": 1.5e-4,
        "priority_beta": 0.5,
        "priority_steps": 0,
        "epsilon_delay": 1_600,
        "epsilon_steps": 5_000,
    },
    # Young and Tian, 2019.
    "minatar": {
        **_PUBLISHED,
        "total_timesteps": 5_000_000,
        "network": "minatar",
        "input_scaling": "none",
        "buffer_size": 100_000,
        "learning_starts": 5_000,
        "train_frequency": 1,
        "optimizer": "torch-rmsprop",
        "optimizer_eps": 0.01,
        "epsilon_end": 0.1,
        "epsilon_delay": 5_000,
        "epsilon_steps": 100_000,
    },
    # For small problems with vectors for observations, such as CartPole.
    "classic": {
        "total_timesteps": 50_000,
        "network": "mlp",
        "weight_init": "fan-in",
        "input_scaling": "none",
        "num_envs": 1,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "batch_size": 64,
        "train_frequency": 2,
        "target_sync": 250,
        "learning_rate": 5e-4,
        "epsilon_end": 0.04,
        "epsilon_steps": 10_000,
        "eval_epsilon": 0.0,
    },
}

TUNED_DOUBLE = {
    "target_sync": 30_000,
    "epsilon_end": 0.01,
    "eval_epsilon": 0.001,
    "shared_bias": True,
}
"""What van Hasselt et al. (2016) changed of `nature` in their tuned Double DQN."""

CLASSIC_C51 = {"total_timesteps": 20_000, "num_envs": 4, "learning_rate": 2e-3, "target_sync": 100}
"""A cross-entropy's gradient is small and bounded, so it can take a quicker pace."""

ON_PONG: dict[str, dict[str, Any]] = {
    "fast": {"total_timesteps": 1_000_000},
    "laptop": {
        "total_timesteps": 300_000,
        "num_envs": 4,
        "buffer_size": 100_000,
        "train_frequency": 4,
        "n_step": 8,
        "gamma": 0.99,
        "target_sync": 1_000,
        "learning_rate": 5e-4,
        "epsilon_steps": 20_000,
    },
}
"""Of these two presets only, which were once the defaults. The pace does not learn Boxing."""

LAPTOP_C51_ON_PONG = {"n_step": 5, "learning_rate": 2.5e-4}
"""The pace at which Rainbow is known to learn it."""


def preset_for(agent: Any, task: Task, given: dict[str, Any], on_gpu: bool) -> dict[str, Any]:
    """The preset that `given` names, or else the one that suits, fitted to the task."""
    given, network = agent.switches | given, network_for(task, on_gpu)
    name = given.get("preset") or _suitable_preset(task, on_gpu)
    values: dict[str, Any] = {"preset": name} | PRESETS[name]
    if "preset" not in given or (task.game and not task.has_images):
        values |= network
    if name in DEFAULT_RECIPES and not (task.game and task.has_images and not task.wrappers):
        values["image_shift"] = 0  # A shift would change what a board or a map says.
    if task.game == "pong":
        values |= ON_PONG.get(name, {})
    if name == "nature" and given.get("double"):
        values |= TUNED_DOUBLE
    if given.get("noisy") and not given.keys() & {"epsilon_start", "epsilon_end", "epsilon_steps"}:
        values |= {"epsilon_start": 0.0, "epsilon_end": 0.0}
    # The recipe's length and not the run's, so that a run made longer equals one long run.
    length = values.get("total_timesteps", DQNConfig.total_timesteps)
    if given.get("prioritized"):
        values.setdefault("priority_steps", length)
    if given.get("reset_every"):
        values.setdefault("reset_until", length)
    if given.get("distributional") and not task.game:  # Rewards of ±1 at every step sum to ±100.
        values |= {"v_min": -100.0, "v_max": 100.0}
    if given.get("distributional") and name == "classic":
        values |= CLASSIC_C51
    if given.get("distributional") and name == "laptop" and task.game == "pong":
        values |= LAPTOP_C51_ON_PONG
    return values


def atari100k_for(
    agent: Any, task: Task, given: dict[str, Any], on_gpu: bool, recipe: dict[str, Any]
) -> dict[str, Any]:
    """An agent's `recipe` over the `atari100k` preset, unless `given` names another preset."""
    values = preset_for(agent, task, {"preset": "atari100k"} | given, on_gpu)
    if values["preset"] != "atari100k":
        return values
    return values | network_for(task, on_gpu=True) | recipe  # The same network on any machine.


def _suitable_preset(task: Task, on_gpu: bool) -> str:
    if task.game or is_a_screen(task):
        return "general-gpu" if on_gpu else "general"
    return "minatar" if task.name in minatar.IDS else "classic"
