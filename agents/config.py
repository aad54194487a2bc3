"""The settings that agents share. The dataclasses are the one source of keywords, flags and help.

A default here is that of DQN's `fast` preset, and how releases from before the setting behaved.
Each agent's `defaults` says how its own differ.
"""

from dataclasses import dataclass
from typing import Literal

from agents.settings import setting
from envs.protocol import AtariProtocol
from nnet_gpu.precisions import Precision
from replay.layout import Place


@dataclass(frozen=True, kw_only=True)
class AgentConfig(AtariProtocol):
    total_timesteps: int = setting(
        10_000_000, "steps to train for, summed over envs", least=1, also=("steps", "n")
    )
    seed: int = setting(0, "decides every random choice of the run", least=0)
    device: str = setting("auto", "auto, cpu, cuda or cuda:N")
    num_envs: int = setting(64, "environments that step together", least=1)
    workers: int = setting(
        0, "emulator processes, which never change results; 0 to choose", least=0
    )
    threads: int = setting(0, "BLAS threads, which change float32 sums; 0 to choose", least=0)
    precision: Precision = setting("tf32", "how products round their operands; fp32 for never")
    normalize_observations: bool = setting(False, "by their running mean and deviation")
    normalize_rewards: bool = setting(False, "by the running deviation of their discounted sum")

    def idle(self) -> dict[str, str]:
        """The settings that do nothing beside the others, each with what it would need."""
        return {}


@dataclass(frozen=True, kw_only=True)
class LearningConfig(AgentConfig):
    gamma: float = setting(0.99, "discount a step", least=0, most=1)
    learning_rate: float = setting(2.5e-4, "the size of a learning step", above=0, also=("lr",))
    lr_schedule: Literal["constant", "linear", "cosine", "exponential"] = setting(
        "constant", "how the learning rate falls"
    )
    lr_steps: int = setting(0, "steps that it falls for", least=0)
    lr_final: float = setting(0.1, "the fraction of it that is left then", least=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr_schedule != "constant" and not self.lr_steps:
            raise ValueError("--lr-schedule needs --lr-steps, the steps that the rate falls for.")
        if self.lr_schedule == "exponential" and not self.lr_final:
            raise ValueError("an exponential decay never reaches 0. Set --lr-final above it.")

    def idle(self) -> dict[str, str]:
        is_constant = self.lr_schedule == "constant"
        return super().idle() | needing("an --lr-schedule", is_constant, "lr_steps", "lr_final")


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(LearningConfig):
    network: Literal["nature", "small", "slim", "mlp"] = setting("nature", "the network's torso")
    hidden: tuple[int, ...] = setting((), "widths of its dense layers; by default its own")
    weight_init: Literal["kaiming", "fan-in", "xavier"] = setting("kaiming", "starting weights")
    input_scaling: Literal["background", "unit", "none"] = setting(
        "background", "(pixel − the background) / 64; pixel / 255; or as it is"
    )
    optimizer: Literal["adam", "rmsprop", "sgd"] = setting(
        "adam", "rmsprop is DeepMind's: centred, decay 0.95, epsilon inside the root"
    )
    optimizer_eps: float = setting(1e-6, "epsilon of adam and rmsprop", above=0)
    max_grad_norm: float = setting(10.0, "clip the gradient's global norm; 0 for never", least=0)
    max_grad_value: float = setting(0.0, "clip each value of the gradient; 0 for never", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.hidden, default=1) < 1:
            raise ValueError(f"--hidden must be widths of 1 or more, not {self.hidden}.")

    def idle(self) -> dict[str, str]:
        return super().idle() | needing("adam or rmsprop", self.optimizer == "sgd", "optimizer_eps")


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(NetworkConfig):
    n_step: int = setting(5, "rewards summed before the bootstrap", least=1)
    buffer_size: int = setting(200_000, "steps that replay holds", least=1)
    replay_on: Place = setting("auto", "where replay lives, which never changes results")
    learning_starts: int = setting(10_000, "random steps that prefill replay", least=0)
    batch_size: int = setting(32, "transitions in an update", least=1)
    train_frequency: int = setting(4, "steps between rounds of updates", least=1)
    gradient_steps: int = setting(1, "updates in a round", least=1)
    target_sync: int = setting(
        1_000,
        "steps between syncs of the target network; 0 for no target network",
        least=0,
        also=("target_network_frequency",),
    )
    tau: float = setting(1.0, "how far a sync moves the target; 1 copies", above=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_starts > self.buffer_size:
            raise ValueError(
                f"a prefill of {self.learning_starts:,} steps does not fit a replay buffer of "
                f"{self.buffer_size:,}. Lower --learning-starts, or raise --buffer-size."
            )

    def idle(self) -> dict[str, str]:
        return super().idle() | needing("a --target-sync above 0", not self.target_sync, "tau")


@dataclass(frozen=True, kw_only=True)
class EpsilonConfig(AgentConfig):
    epsilon_schedule: Literal["linear", "exponential", "constant"] = setting(
        "linear", "how the chance of a random action falls"
    )
    epsilon_unit: Literal["steps", "episodes"] = setting("steps", "what its schedule counts")
    epsilon_start: float = setting(1.0, "where it starts", least=0, most=1, also=("start_e",))
    epsilon_end: float = setting(0.01, "its floor", least=0, most=1, also=("end_e",))
    epsilon_steps: int = setting(50_000, "steps from the start to the floor", least=0)
    epsilon_delay: int = setting(0, "steps before it begins to fall", least=0)
    epsilon_final: float = setting(0.0, "where a second, linear decay ends", least=0, most=1)
    epsilon_final_steps: int = setting(0, "steps of that second decay; 0 for none", least=0)
    eval_epsilon: float = setting(0.001, "the chance in evaluation", least=0, most=1)


Preset = Literal["fast", "laptop", "nature", "dopamine", "cleanrl", "rainbow", "classic"]


@dataclass(frozen=True, kw_only=True)
class DQNConfig(EpsilonConfig, ReplayConfig):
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
        )


def needing(need: str, is_lacking: bool, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, need) if is_lacking else {}


OF_THE_MODEL = (
    *("network", "hidden", "input_scaling", "normalize_observations", "normalize_rewards"),
    *("dueling", "noisy", "distributional", "atoms", "v_min", "v_max"),
    *("baseline", "shared_torso", "head_width", "twin_critics", "bins", "low", "high"),
)
OF_THE_GAME = ("obs_type", "frame_skip", "frame_stack", "crop", "actions")
"""The settings that saved weights were made for, and that --init-from therefore brings along."""
