"""The settings of the agents. These dataclasses are the one source of keywords, flags and help.

A default here is the `fast` preset's; presets.py lists how the others differ.
"""

from dataclasses import dataclass
from typing import Literal

from agents.settings import setting
from envs.protocol import AtariProtocol
from nnet_gpu.precisions import Precision
from replay.layout import Place

Preset = Literal["fast", "laptop", "nature", "dopamine", "cleanrl", "classic"]


@dataclass(frozen=True, kw_only=True)
class AgentConfig(AtariProtocol):
    preset: Preset = setting("fast", "where all the other settings start from")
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


@dataclass(frozen=True, kw_only=True)
class DQNConfig(AgentConfig):
    network: Literal["nature", "small", "slim", "mlp"] = setting("nature", "the network's torso")
    hidden: tuple[int, ...] = setting((), "widths of its dense layers; by default its own")
    weight_init: Literal["kaiming", "fan-in", "xavier"] = setting("kaiming", "starting weights")
    input_scaling: Literal["background", "unit", "none"] = setting(
        "background", "(pixel − the prefill's median) / 64; pixel / 255; or as it is"
    )

    gamma: float = setting(0.99, "discount a step", least=0, most=1)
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

    loss: Literal["huber", "mse"] = setting("huber", "the loss on the TD error")
    max_td_error: float = setting(1.0, "where the Huber loss clips the TD error", above=0)
    loss_reduction: Literal["mean", "sum"] = setting("mean", "how a batch's losses combine")
    optimizer: Literal["adam", "rmsprop", "sgd"] = setting(
        "adam", "rmsprop is DeepMind's: centred, decay 0.95, epsilon inside the root"
    )
    learning_rate: float = setting(2.5e-4, "the optimizer's step size", above=0, also=("lr",))
    optimizer_eps: float = setting(1e-6, "epsilon of adam and rmsprop", above=0)
    max_grad_norm: float = setting(10.0, "clip the gradient's global norm; 0 for never", least=0)
    max_grad_value: float = setting(0.0, "clip each value of the gradient; 0 for never", least=0)

    epsilon_schedule: Literal["linear", "exponential", "constant"] = setting(
        "linear", "how the chance of a random action falls"
    )
    epsilon_start: float = setting(1.0, "where it starts", least=0, most=1, also=("start_e",))
    epsilon_end: float = setting(0.01, "its floor", least=0, most=1, also=("end_e",))
    epsilon_steps: int = setting(50_000, "steps from the start to the floor", least=0)
    epsilon_delay: int = setting(0, "steps before it begins to fall", least=0)
    epsilon_final: float = setting(0.0, "where a second, linear decay ends", least=0, most=1)
    epsilon_final_steps: int = setting(0, "steps of that second decay; 0 for none", least=0)
    eval_epsilon: float = setting(0.001, "the chance in evaluation", least=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.hidden, default=1) < 1:
            raise ValueError(f"--hidden must be widths of 1 or more, not {self.hidden}.")
        if self.learning_starts > self.buffer_size:
            raise ValueError(
                f"a prefill of {self.learning_starts:,} steps does not fit a replay buffer of "
                f"{self.buffer_size:,}. Lower --learning-starts, or raise --buffer-size."
            )
