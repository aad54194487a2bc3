"""The settings that agents share. The dataclasses are the one source of keywords, flags and help.

A default here is how releases from before the setting behaved. Most are also those of DQN's `fast`
preset. Each agent's `defaults` says how its own differ.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from agents.errors import Setting, UsageError
from agents.keywords import Keywords
from agents.settings import setting
from envs.protocol import RULES, AtariProtocol
from envs.views import ViewName

Need = str | Setting | tuple[str | Setting, ...]
"""What a setting lacks to do anything, as parts of a message."""
Products = dict[tuple[str, ...], int]
"""The settings that multiply, after what they make; and how many numbers that holds."""
OptimizerName = Literal[
    "adam",
    "adamw",
    "radam",
    "nadam",
    "adamax",
    "novograd",
    "adagrad",
    "adadelta",
    "rmsprop",
    "torch-rmsprop",
    "sgd",
    "own",
]
MOST_ENVS, MOST_BATCH, MOST_WIDTH, MOST_LAYERS, MOST_GAMES = 16_384, 2**20, 2**20, 1_000, 100_000


@dataclass(frozen=True, kw_only=True)
class AgentConfig(AtariProtocol):
    total_timesteps: int = setting(
        10_000_000, "steps to train for, summed over envs", least=1, also=("steps", "n"), role="run"
    )
    seed: int = setting(0, "decides every random choice of the run", least=0, most=math.inf)
    env_kwargs: Keywords = setting("", "for the env's constructor: key=value pairs, or JSON")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N", role="machine")
    num_envs: int = setting(64, "environments that step together", least=1, most=MOST_ENVS)
    workers: int = setting(
        0,
        "emulator processes, which never change results; 0 to choose",
        least=0,
        most=1_024,
        role="machine",
    )
    threads: int = setting(
        0, "threads that compute on the CPU; 0 to choose", least=0, most=1_024, role="run"
    )
    cpu_backend: Literal["auto", "compiled", "numpy"] = setting(
        "numpy", "what computes on the CPU; auto takes compiled kernels if it can", role="run"
    )
    precision: Literal["tf32", "bf16", "fp32"] = setting(
        "tf32", "how products round their operands; fp32 for never"
    )
    view: ViewName = setting(
        "plain", "how to read an image or a Dict; by default as suits its shape", role="meaning"
    )
    action_masks: bool = setting(False, "take only the actions that info's action_mask allows")
    eval_max_steps: int = setting(
        10_000, "cut a game that is played with no time limit; 0 for never", least=0, role="run"
    )
    normalize_observations: bool = setting(
        False, "by their running mean and deviation", role="model"
    )
    normalize_rewards: bool = setting(
        False, "by the running deviation of their discounted sum", role="model"
    )

    def __init_subclass__(cls, **options: Any) -> None:
        """`dataclass` writes a `__repr__` for each class that has none of its own."""
        super().__init_subclass__(**options)
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        """It leaves out what is off or idle, and the rules of Atari, unless they were changed."""
        quiet, shown = {*self.idle(), *RULES}, []
        for field in fields(self):
            value = getattr(self, field.name)
            is_quiet = field.name in quiet or not (value or field.name == "seed")
            if field.repr and not (is_quiet and value == field.default):
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    @classmethod
    def implied(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that follow from those `given`, which are among all the `values`."""
        return {}

    @classmethod
    def giving_way(
        cls, defaults: Mapping[str, Any], given: Mapping[str, Any], is_transformed: bool
    ) -> dict[str, Any]:
        """Other values for those of an agent's `defaults` that would bend what was `given`.

        It `is_transformed` if a transformer of the user's changes its observations.
        """
        return {}

    def idle(self) -> dict[str, Need]:
        """The settings that do nothing beside the others, each with what it would need."""
        return {}

    def outgrown(self, steps: int, episodes: int) -> dict[str, Need]:
        """As `idle`, for an agent that has come so far already."""
        return {}

    def products(self, inputs: int) -> Products:
        """The large things that training makes, for observations of so many numbers."""
        return {("a step of all the envs", "num_envs"): self.num_envs * inputs}

    def gains_by_threads(self, has_own_torso: bool) -> bool:
        """On images. Other observations are never worth a second thread."""
        return True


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
            raise UsageError(
                Setting("lr_schedule"),
                " needs ",
                Setting("lr_steps"),
                ", the steps that the rate falls for.",
            )
        if self.lr_schedule == "exponential" and not self.lr_final:
            raise UsageError(
                "an exponential decay never reaches 0. Set ", Setting("lr_final"), " above it."
            )

    def idle(self) -> dict[str, Need]:
        is_constant = self.lr_schedule == "constant"
        return super().idle() | needing(
            ("an ", Setting("lr_schedule")), is_constant, "lr_steps", "lr_final"
        )


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(LearningConfig):
    network: Literal[
        "nature", "small", "slim", "whole-nature", "whole-small", "minatar", "impala", "mlp"
    ] = setting("nature", "the network's torso", role="model")
    hidden: tuple[int, ...] = setting(
        (), "widths of its dense layers; by default its own", least=1, most=MOST_WIDTH, role="model"
    )
    padding: Literal["valid", "same"] = setting(
        "valid", "of its convolutions; same adds zeros", role="model"
    )
    layer_norm: Literal["none", "dense", "all", "maps"] = setting(
        "none",
        "before the ReLUs of dense layers; or of all, over a position's channels; "
        "or of all, over whole maps",
        role="model",
    )
    impala_width: int = setting(1, "multiplies impala's channels", least=1, most=256, role="model")
    impala_pool: int = setting(
        0, "the side to which its last map is max-pooled; 0 for none", least=0, role="model"
    )
    spectral_norm: bool = setting(False, "on its residual convolutions", role="model")
    weight_init: Literal["kaiming", "fan-in", "xavier", "orthogonal"] = setting(
        "kaiming", "starting weights", role="start"
    )
    input_scaling: Literal["background", "unit", "none"] = setting(
        "background", "(pixel − the background) / 64; pixel / 255; or as it is", role="meaning"
    )
    optimizer: OptimizerName = setting(
        "adam",
        "rmsprop is centred, decay 0.95, with epsilon in the root; torch-rmsprop after it; "
        "own is one from Python",
    )
    optimizer_eps: float = setting(1e-6, "the optimizer's epsilon", above=0)
    weight_decay: float = setting(
        0.0, "decoupled, and not of biases, norms or noise; adamw is adam with 0.01", least=0
    )
    max_grad_norm: float = setting(10.0, "clip the gradient's global norm; 0 for never", least=0)
    max_grad_value: float = setting(0.0, "clip each value of the gradient; 0 for never", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.hidden) > MOST_LAYERS:
            raise UsageError(Setting("hidden"), f" may have {MOST_LAYERS:,} layers at most.")
        if self.learning_rate * self.weight_decay >= 1:
            raise UsageError(
                Setting("weight_decay", self.weight_decay),
                " would wipe the weights out at each step. Times ",
                Setting("learning_rate"),
                " it must be below 1.",
            )

    @classmethod
    def implied(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """AdamW decays unless it is told otherwise, as PyTorch's does."""
        decays = given.get("optimizer") == "adamw" and not values.get("weight_decay")
        return super().implied(values, given) | ({"weight_decay": 0.01} if decays else {})

    def products(self, inputs: int) -> Products:
        acting = self.num_envs * sum(self.hidden)
        return super().products(inputs) | {("acting", "num_envs", "hidden"): acting}

    def gains_by_threads(self, has_own_torso: bool) -> bool:
        """On NumPy, a small network's ops are over before a second thread could help."""
        is_small = self.network in ("small", "whole-small", "minatar")
        return has_own_torso or not is_small or self.cpu_backend == "compiled"

    def idle(self) -> dict[str, Need]:
        return (
            super().idle()
            | needing(
                "an optimizer such as adam or rmsprop",
                self.optimizer in ("sgd", "own"),
                "optimizer_eps",
            )
            | needing("a network with convolutions", self.network == "mlp", "padding")
            | needing(
                "a network that is not padded",
                self.network.startswith(("whole", "impala")),
                "padding",
            )
            | needing(
                Setting("network", "impala"),
                self.network != "impala",
                "impala_width",
                "impala_pool",
                "spectral_norm",
            )
        )


@dataclass(frozen=True, kw_only=True)
class ReplayConfig(NetworkConfig):
    n_step: int = setting(5, "rewards summed before the bootstrap", least=1, most=10_000)
    buffer_size: int = setting(200_000, "steps that replay holds", least=1)
    replay_on: Literal["auto", "gpu", "host"] = setting(
        "auto", "where replay lives, which never changes results", role="machine"
    )
    learning_starts: int = setting(10_000, "random steps that prefill replay", least=0)
    prefill_hold: int = setting(1, "steps for which each of those actions is held", least=1)
    batch_size: int = setting(32, "transitions in an update", least=1, most=MOST_BATCH)
    train_frequency: int = setting(4, "steps between rounds of updates", least=1)
    gradient_steps: int = setting(1, "updates in a round", least=1, most=10**6)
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
            raise UsageError(
                f"a prefill of {self.learning_starts:,} steps does not fit a replay buffer of "
                f"{self.buffer_size:,}. Lower ",
                Setting("learning_starts"),
                ", or raise ",
                Setting("buffer_size"),
                ".",
            )
        if self.buffer_size < (window := self.num_envs * self.longest_window):
            raise UsageError(
                f"a replay buffer of {self.buffer_size:,} steps cannot hold one "
                f"{self.longest_window}-step window of {self.num_envs} envs. Use ",
                Setting("buffer_size", window),
                " or more.",
            )

    @property
    def longest_window(self) -> int:
        """The most steps in a row that a draw from replay reads."""
        return self.n_step

    def products(self, inputs: int) -> Products:
        blamed = ("a batch", "batch_size", *(["hidden"] if self.hidden else []))
        return super().products(inputs) | {blamed: self.batch_size * (inputs + sum(self.hidden))}

    def idle(self) -> dict[str, Need]:
        return (
            super().idle()
            | needing(("a ", Setting("target_sync"), " above 0"), not self.target_sync, "tau")
            | needing(
                (Setting("learning_starts"), " above 0"), not self.learning_starts, "prefill_hold"
            )
        )


@dataclass(frozen=True, kw_only=True)
class EpsilonConfig(AgentConfig):
    epsilon_schedule: Literal["linear", "exponential", "asymptotic", "constant"] = setting(
        "linear", "how the chance of a random action falls"
    )
    epsilon_unit: Literal["steps", "episodes"] = setting("steps", "what its schedule counts")
    epsilon_start: float = setting(1.0, "where it starts", least=0, most=1, also=("start_e",))
    epsilon_end: float = setting(
        0.01, "the floor of ε, the chance of a random action", least=0, most=1, also=("end_e",)
    )
    epsilon_steps: int = setting(50_000, "steps in which ε falls to its floor", least=0)
    epsilon_delay: int = setting(0, "steps before it begins to fall", least=0)
    epsilon_final: float = setting(0.0, "where a second, linear decay ends", least=0, most=1)
    epsilon_final_steps: int = setting(0, "steps of that second decay; 0 for none", least=0)
    epsilon_stop: int = setting(0, "the step from which ε is 0; 0 for never", least=0)
    eval_epsilon: float = setting(0.001, "the chance in evaluation", least=0, most=1)

    @classmethod
    def implied(cls, values: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Either the start or the end may name a constant ε."""
        is_named = values.get("epsilon_schedule") == "constant" and "epsilon_start" in given
        constant = {"epsilon_end": given["epsilon_start"]} if is_named else {}
        return super().implied(values, given) | constant

    def outgrown(self, steps: int, episodes: int) -> dict[str, Need]:
        now = steps if self.epsilon_unit == "steps" else episodes
        has_an_end = self.epsilon_schedule in ("linear", "exponential")
        falls = has_an_end and self.epsilon_start != self.epsilon_end
        end = self.epsilon_delay + self.epsilon_steps + self.epsilon_final_steps
        again = (
            Setting("epsilon_delay", now),
            f", to fall again from here: after {now:,} {self.epsilon_unit} its schedule is over. "
            "Or start a new agent with init_from",
        )
        of_the_fall = ("epsilon_start", "epsilon_steps", "epsilon_schedule", "epsilon_delay")
        is_over = falls and now >= max(end, 1)
        return super().outgrown(steps, episodes) | needing(again, is_over, *of_the_fall)


@dataclass(frozen=True, kw_only=True)
class BeliefConfig(AgentConfig):
    beliefs: bool = setting(
        False, "also learn where each action leads, for nnet-gpu explain", role="model"
    )
    bins: tuple[int, ...] = setting(
        (),
        "how many each number of a Box is cut into; 10 by default",
        least=1,
        most=10**6,
        role="model",
    )
    low: tuple[float, ...] = setting(
        (), "where each number's bins begin; by default its bound", role="model"
    )
    high: tuple[float, ...] = setting((), "where they end", role="model")

    def idle(self) -> dict[str, Need]:
        return super().idle() | needing(Setting("beliefs", False), self.beliefs, "action_masks")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """None of these changes what is learned, so a resumed run may have others."""

    eval_episodes: int = setting(10, "games in an evaluation; 0 for none", least=0, most=MOST_GAMES)
    eval_freq: int = setting(0, "steps between evaluations; by default only at the end", least=0)
    save_freq: int = setting(0, "steps between checkpoints; by default at most 5 minutes", least=0)
    capture_video: bool = setting(False, "film a game at each evaluation, into videos/")


def needing(need: Need, is_lacking: bool, *names: str) -> dict[str, Need]:
    return dict.fromkeys(names, need) if is_lacking else {}
