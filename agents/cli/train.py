"""`nnet-gpu train`: its flags."""

from dataclasses import dataclass
from typing import Any, Literal

from agents.agent_configs import CONFIGS
from agents.cli.flags import Parser
from agents.config import AgentConfig, RunSettings
from agents.settings import setting

SUMMARY = (
    "Train an agent, evaluate it and write a run folder. DQN's preset is fast on a GPU, laptop "
    "without one, and classic where observations are not images. Any flag overrides its preset. "
    "Numbers may be typed 10M, 500k, 1e4 or 1_000."
)

AgentName: Any = Literal[tuple(CONFIGS)]
CONFIG_TYPES = list(dict.fromkeys(CONFIGS.values()))


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    agent: AgentName = setting(
        "ddqn", "the algorithm, ddqn by default; or yours, as FILE.py:CLASS", also=("algo",)
    )
    env: str = setting(
        "pong", "an Atari game or a Gymnasium id; pong by default", also=("game", "env_id")
    )
    config: str = setting("", "settings from a TOML, YAML or JSON file; flags override them")
    model: str = setting("", "your own torso, as FILE.py:FUNCTION")
    check: bool = setting(False, "only check the network; --no-check trains yours unchecked")
    run_dir: str = setting("", "the run's folder; by default a new one under runs/")
    resume: str = setting("", "carry on the run in this folder; -n gives it a new total")
    allow_changed_code: bool = setting(False, "resume although your model or env has changed")
    init_from: str = setting("", "start a new run from the weights of this model or run")
    allow_other_env: bool = setting(False, "take those weights although they are another game's")


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [--agent NAME] [--env NAME] [-n STEPS] [more flags]"
    parser.add_fields(RunConfig, "the run")
    add_settings(parser)
    parser.set_defaults(command=train)


def add_settings(parser: Parser, many: bool = False) -> None:
    parser.add_fields(RunSettings, "evaluations and checkpoints", many)
    for part in dict.fromkeys(part for each in CONFIG_TYPES for part in _parts_of(each)):
        owners = [name for name, each in CONFIGS.items() if issubclass(each, part)]
        title = "every agent" if len(owners) == len(CONFIGS) else ", ".join(owners)
        parser.add_fields(part, title, many)


def _parts_of(config_type: type) -> list[type]:
    return [part for part in config_type.__mro__[::-1] if issubclass(part, AgentConfig)]


def train(typed: dict[str, Any]) -> None:
    from agents.cli import training  # Which takes a second, and --help needs none of it.

    training.train(typed)
