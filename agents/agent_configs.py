"""Each agent's own settings. Like config.py it imports little, so that --help is quick."""

from dataclasses import dataclass
from typing import Literal

from agents.config import (
    AgentConfig,
    EpsilonConfig,
    LearningConfig,
    NetworkConfig,
    ReplayConfig,
    needing,
)
from agents.settings import setting

Preset = Literal["fast", "laptop", "nature", "dopamine", "cleanrl", "rainbow", "classic"]


@dataclass(frozen=True, kw_only=True)
class BeliefConfig(AgentConfig):
    beliefs: bool = setting(False, "also learn where each action leads, for nnet-gpu explain")
    bins: tuple[int, ...] = setting((), "how many each number of a Box is cut into; 10 by default")
    low: tuple[float, ...] = setting((), "where each number's bins begin; by default its bound")
    high: tuple[float, ...] = setting((), "where they end")


@dataclass(frozen=True, kw_only=True)
class DQNConfig(BeliefConfig, EpsilonConfig, ReplayConfig):
    preset: Preset = setting("fast", "where all the other settings start from")
    loss: Literal["huber", "mse"] = setting("huber", "the loss on the TD error")
    max_td_error: float = setting(1.0, "where the Huber loss clips the TD error", above=0)
    loss_reduction: Literal["mean", "sum"] = setting("mean", "how a batch's losses combine")

    double: bool = setting(False, "the online network picks the next action")
    dueling: bool = setting(False, "Q is a state's value plus each action's advantage")
    noisy: bool = setting(False, "explore by learned noise in the dense layers")
    noisy_sigma: float = setting(0.5, "how strong that noise starts", above=0)
    prioritized: bool = setting(False, "replay large errors more often", also=("prioritised",))
    priority_alpha: float = setting(0.5, "the power of the error in a priority", least=0, most=1)
    priority_beta: float = setting(0.4, "how much of that bias is undone", least=0, most=1)
    priority_steps: int = setting(0, "steps in which beta rises to 1; 0 for never", least=0)
    distributional: bool = setting(False, "learn the return's distribution", also=("c51",))
    atoms: int = setting(51, "values that the return can take", least=2, most=1000)
    v_min: float = setting(-10.0, "the least of them")
    v_max: float = setting(10.0, "the most")

    belief_frequency: int = setting(8, "steps between updates of the belief map", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.v_min >= self.v_max:
            raise ValueError(f"--v-min must be below --v-max, not {self.v_min} and {self.v_max}.")

    def idle(self) -> dict[str, str]:
        priorities = ("priority_alpha", "priority_beta", "priority_steps")
        return (
            super().idle()
            | needing("--loss huber", self.loss != "huber", "max_td_error")
            | needing("--no-distributional", self.distributional, "loss", "max_td_error")
            | needing("--noisy", not self.noisy, "noisy_sigma")
            | needing("--prioritized", not self.prioritized, *priorities)
            | needing("--distributional", not self.distributional, "atoms", "v_min", "v_max")
            | needing("--beliefs", not self.beliefs, "bins", "low", "high", "belief_frequency")
        )


@dataclass(frozen=True, kw_only=True)
class TabularConfig(BeliefConfig, EpsilonConfig, LearningConfig):
    step_size: Literal["constant", "1/n"] = setting(
        "constant", "the learning rate; or 1 / the entry's updates, which makes it their mean"
    )
    replays: int = setting(0, "stored steps to learn again for each new one", least=0)
    buffer_size: int = setting(200_000, "steps that replay holds", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate > 1:
            raise ValueError(
                f"a table's --learning-rate must be at most 1, not {self.learning_rate}."
            )

    def idle(self) -> dict[str, str]:
        is_mean = self.step_size == "1/n"
        return (
            super().idle()
            | {"normalize_observations": "an agent with a network"}
            | needing("--step-size constant", is_mean, "learning_rate", "lr_schedule")
            | needing("--replays", not self.replays, "buffer_size")
        )


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(NetworkConfig):
    entropy_bonus: float = setting(
        0.0, "the reward for an undecided policy", least=0, also=("ent_coef",)
    )


@dataclass(frozen=True, kw_only=True)
class CriticConfig(PolicyConfig):
    standardize: bool = setting(False, "give each batch's advantages mean 0 and deviation 1")
    value_weight: float = setting(
        0.5, "the weight of the critic's loss", above=0, also=("vf_coef",)
    )
    critic_rate: float = setting(1.0, "the critic's learning rate, as a multiple", above=0)
    shared_torso: bool = setting(False, "the critic reads the policy's torso, and has none")


@dataclass(frozen=True, kw_only=True)
class A2CConfig(CriticConfig):
    n_step: int = setting(5, "steps of each env in an update", least=1)
    gae_lambda: float = setting(1.0, "GAE's λ; 1 gives n-step returns", least=0, most=1)


@dataclass(frozen=True, kw_only=True)
class EpisodicConfig(PolicyConfig):
    batch_episodes: int = setting(8, "whole episodes in an update", least=1)


@dataclass(frozen=True, kw_only=True)
class ReinforceConfig(EpisodicConfig, CriticConfig):
    baseline: bool = setting(True, "take a critic's value from each return")

    def idle(self) -> dict[str, str]:
        critics = ("value_weight", "critic_rate", "shared_torso")
        return super().idle() | needing("--baseline", not self.baseline, *critics)


@dataclass(frozen=True, kw_only=True)
class CrossEntropyConfig(EpisodicConfig):
    elite_percentile: float = setting(70.0, "imitate the episodes from here up", least=0, most=100)
    gradient_steps: int = setting(1, "updates in a round", least=1)

    def idle(self) -> dict[str, str]:
        return super().idle() | needing("--normalize-rewards", not self.normalize_rewards, "gamma")


@dataclass(frozen=True, kw_only=True)
class DDPGConfig(ReplayConfig):
    head_width: int = setting(256, "units between the torso and the output", least=1)
    action_noise: float = setting(0.1, "the deviation of exploring, with bounds at ±1", least=0)
    twin_critics: bool = setting(False, "bootstrap from the lower of two critics")
    policy_delay: int = setting(1, "updates of the critics for each of the actor", least=1)
    target_noise: float = setting(0.0, "the deviation of noise on the target's action", least=0)
    target_noise_clip: float = setting(0.5, "the most of that noise", least=0)

    def idle(self) -> dict[str, str]:
        return super().idle() | needing(
            "--target-noise", not self.target_noise, "target_noise_clip"
        )


CONFIGS: dict[str, type[AgentConfig]] = {
    **dict.fromkeys(("dqn", "ddqn", "rainbow"), DQNConfig),
    **dict.fromkeys(("q-learning", "double-q-learning", "monte-carlo"), TabularConfig),
    "cross-entropy": CrossEntropyConfig,
    "reinforce": ReinforceConfig,
    **dict.fromkeys(("actor-critic", "a2c"), A2CConfig),
    **dict.fromkeys(("ddpg", "td3"), DDPGConfig),
    "random": AgentConfig,
}

OF_THE_MODEL = (
    *("network", "hidden", "input_scaling", "normalize_observations", "normalize_rewards"),
    *("dueling", "noisy", "distributional", "atoms", "v_min", "v_max"),
    *("baseline", "shared_torso", "head_width", "twin_critics", "beliefs", "bins", "low", "high"),
)
OF_THE_GAME = ("obs_type", "frame_skip", "frame_stack", "crop", "actions")
"""The settings that saved weights were made for, and that --init-from therefore brings along."""
