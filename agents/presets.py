"""Whole recipes by name, each as its differences from the defaults in config.py."""

from typing import Any

from envs.task import Task

# A fresh random action at every step never gets Freeway's chicken to its first reward.
_FAST = {"terminal_on_life_loss": True, "prefill_hold": 32}

# What the published recipes share.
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
    # Hessel et al., 2018. The switches are the agent's.
    "rainbow": {
        **_PUBLISHED,
        "terminal_on_life_loss": True,
        "fire": False,
        "n_step": 3,
        "learning_starts": 20_000,
        "target_sync": 8_000,
        "learning_rate": 6.25e-5,
        "optimizer_eps": 1.5e-4,
        "max_grad_norm": 10.0,
        "epsilon_steps": 250_000,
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
"""Pong is learned far sooner than other games, and at a pace that does not learn Boxing."""

LAPTOP_C51_ON_PONG = {"n_step": 5, "learning_rate": 2.5e-4}
"""The pace at which Rainbow is known to learn it."""


LEAST_SIDES = {"nature": 36, "small": 25}
"""The smallest image that each network can take."""


def network_for(task: Task, on_gpu: bool) -> dict[str, Any]:
    """The torso, and the scaling of its input, that suit the observations and the device."""
    if task.has_images:
        for network in ("nature", "small") if on_gpu else ("small",):
            if min(task.frame_shape[:2]) >= LEAST_SIDES[network]:
                return {"network": network}
    if task.game:
        return {"network": "mlp", "hidden": (256, 256)}
    is_pixels = task.has_images and task.observation_space.high.max() == 255  # type: ignore[attr-defined]
    return {
        "network": "mlp",
        "weight_init": "fan-in",
        "input_scaling": "unit" if is_pixels else "none",
    }


def for_dqn(task: Task, given: dict[str, Any], on_gpu: bool) -> dict[str, Any]:
    """The preset that `given` names, or else the one that suits, fitted to the task."""
    network = network_for(task, on_gpu)
    is_visual = task.game or network["network"] != "mlp"
    name = given.get("preset") or (("fast" if on_gpu else "laptop") if is_visual else "classic")
    values: dict[str, Any] = {"preset": name} | PRESETS[name]
    if "preset" not in given or (task.game and not task.has_images):
        values |= network
    if task.game == "pong":
        values |= ON_PONG.get(name, {})
    if name == "nature" and given.get("double"):
        values["target_sync"] = 30_000  # van Hasselt et al., 2016.
    if given.get("noisy") and not given.keys() & {"epsilon_start", "epsilon_end", "epsilon_steps"}:
        values |= {"epsilon_start": 0.0, "epsilon_end": 0.0}
    if given.get("prioritized"):
        values["priority_steps"] = (
            50_000_000 if name == "rainbow" else values.get("total_timesteps", 10**7)
        )
    if given.get("distributional") and not task.game:  # Rewards of ±1 at every step sum to ±100.
        values |= {"v_min": -100.0, "v_max": 100.0}
    if given.get("distributional") and name == "classic":
        values |= CLASSIC_C51
    if given.get("distributional") and name == "laptop" and task.game == "pong":
        values |= LAPTOP_C51_ON_PONG
    return values
