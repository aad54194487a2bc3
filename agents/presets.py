"""Whole recipes by name, each as its differences from the defaults in config.py."""

import dataclasses
from typing import Any

from agents.config import DQNConfig
from agents.settings import flag
from envs.protocol import AtariProtocol
from envs.task import EnvSource, Task

_FAST = {"terminal_on_life_loss": True}

# What the three published recipes share.
_PUBLISHED = {
    "num_envs": 1,
    "n_step": 1,
    "buffer_size": 1_000_000,
    "input_scaling": "unit",
    "weight_init": "fan-in",
    "max_grad_norm": 0.0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "fast": _FAST,
    "laptop": {
        **_FAST,
        "total_timesteps": 1_000_000,
        "network": "small",
        "num_envs": 4,
        "buffer_size": 100_000,
        "learning_starts": 5_000,
    },
    # Mnih et al., 2015.
    "nature": {
        **_PUBLISHED,
        "terminal_on_life_loss": True,
        "fire": False,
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
        "learning_starts": 80_000,
        "loss": "mse",
        "learning_rate": 1e-4,
        "optimizer_eps": 1e-8,
        "epsilon_steps": 1_000_000,
        "eval_epsilon": 0.05,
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

PONG_STEPS = {"fast": 1_000_000, "laptop": 300_000}
"""Pong is learned far sooner than other games."""


def resolve(
    env: EnvSource, given: dict[str, Any], agent: str, on_gpu: bool
) -> tuple[Task, DQNConfig]:
    """The task, and its config: what was given, over the preset that it names or that suits."""
    task = Task(env)
    for_images = "fast" if on_gpu else "laptop"
    name = given.get("preset") or (for_images if task.has_images else "classic")
    values: dict[str, Any] = {"preset": name} | PRESETS[name]
    if task.game == "pong" and name in PONG_STEPS:
        values["total_timesteps"] = PONG_STEPS[name]
    if name == "nature" and agent == "ddqn":
        values["target_sync"] = 30_000  # van Hasselt et al., 2016.
    if given.get("epsilon_schedule") == "constant" and "epsilon_start" in given:
        values["epsilon_end"] = given["epsilon_start"]  # Either flag may name the constant.
    config = DQNConfig(**values | given)
    _refuse_idle_settings(config, DQNConfig(**values), task)
    return (Task(env, config) if task.game else task), config


def _refuse_idle_settings(config: DQNConfig, preset: DQNConfig, task: Task) -> None:
    """A setting that was changed, and would then do nothing, is a misunderstanding."""
    needs = (
        {} if task.game else {f.name: "an Atari game" for f in dataclasses.fields(AtariProtocol)}
    )
    if config.loss != "huber":
        needs["max_td_error"] = "--loss huber"
    if not config.target_sync:
        needs["tau"] = "a --target-sync above 0"
    if config.optimizer == "sgd":
        needs["optimizer_eps"] = "adam or rmsprop"
    for name, need in needs.items():
        if getattr(config, name) != getattr(preset, name):
            raise ValueError(f"{flag(name)} would do nothing here: it needs {need}.")
