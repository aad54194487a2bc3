"""`nnet-gpu train`."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from agents import config_file, model_file, settings
from agents.cli.flags import BadInput, Parser
from agents.cli.progress import ProgressReport, say
from agents.config import DQNConfig
from agents.dqn import DQN
from agents.errors import DivergedError
from agents.registry import AGENTS
from agents.settings import flag, setting
from agents.training import starting
from agents.training.run import Run, RunSettings
from envs import names
from nnet_gpu import device
from nnet_gpu.testing.inspector import Fault
from replay.layout import ReplayTooLarge, format_bytes, format_count

SUMMARY = (
    "Train an agent, evaluate it and write a run folder. The preset is fast on a GPU, laptop "
    "without one, and classic where observations are not images. Any flag overrides its preset. "
    "Numbers may be typed 10M, 500k, 1e4 or 1_000."
)

OF_THE_WEIGHTS = ("network", "hidden", "input_scaling")
OF_THE_GAME = ("frame_skip", "frame_stack", "crop", "actions")
"""The settings that saved weights were made for, and that --init-from therefore brings along."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    agent: Literal["dqn", "ddqn"] = setting(
        "ddqn", "the algorithm; ddqn by default", also=("algo",)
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
    parser.usage = "%(prog)s [--agent dqn|ddqn] [--env NAME] [-n STEPS] [more flags]"
    parser.add_fields(RunConfig, "the run")
    parser.add_fields(RunSettings, "evaluations and checkpoints")
    parser.add_fields(DQNConfig, "the agent")
    parser.set_defaults(command=train)


def train(typed: dict[str, Any]) -> None:
    # Everything that can be refused is refused here, before any file is made or changed.
    try:
        own, run_values, values = _read_settings(typed)
        if own.get("resume"):
            run = _reopen(own, run_values | values)
        else:
            agent = _make_agent(own, values)
            if own.get("check"):
                count = sum(parameter.size for parameter in agent.online.parameters())
                say(f"no fault found on {agent.device.name}; the network has {count:,} parameters")
                return
            run = starting.new_run(agent, own.get("run_dir"), [ProgressReport()], **run_values)
    except (ValueError, OSError, device.DeviceError, ReplayTooLarge, Fault) as error:
        raise BadInput(error) from None
    with run.agent:
        _introduce(run, chose_cpu=values.get("device", "").lower() == "cpu")
        try:
            run.train()
        except BaseException as error:
            if run.saved_step is not None:
                say(_what_is_left(run, has_diverged=isinstance(error, DivergedError)))
            raise
    say(f"time went to {_shares(run.agent.stopwatch.seconds)}")
    say(f"saved to {run.folder.path}")


def _read_settings(typed: dict[str, Any]) -> list[dict[str, Any]]:
    """What was given of RunConfig, RunSettings and the agent's config, by flag or else by file."""
    types = [RunConfig, RunSettings, DQNConfig]
    given = settings.read_each(types, typed)
    for name in ("resume", "init_from", "config"):
        if not given[0].get(name, "unset").strip():  # As an unset shell variable leaves it.
            raise ValueError(f"{flag(name)} is empty. Give it a path, or leave it out.")
    if "config" not in typed:
        return given
    path = Path(typed["config"]).expanduser()
    file = config_file.read(path)
    for name, text in file.own_code.items():
        if name not in given[0]:
            raise ValueError(
                f"{path} is of a run with your own {name}, and nothing stored makes us run code. "
                f"Name it again:\n{starting.command('--config', path, flag(name), text or '...')}"
            )
    try:
        if "config" in file.values:
            raise ValueError("one config file cannot name another. Merge them.")
        stored = settings.read_each(types, file.values)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return [of_file | of_flags for of_file, of_flags in zip(stored, given, strict=True)]


def _reopen(own: dict[str, Any], values: dict[str, Any]) -> Run:
    if own.get("check"):
        raise ValueError("--check trains nothing, so it cannot resume. Leave one of them out.")
    options = RunConfig(**own)
    identity = {name: own[name] for name in ("agent", "run_dir", "init_from") if own.get(name)}
    return starting.reopen_run(
        options.resume,
        own.get("env"),
        options.model or None,
        [ProgressReport()],
        options.allow_changed_code,
        **values | identity,
    )


def _make_agent(own: dict[str, Any], values: dict[str, Any]) -> DQN:
    options = RunConfig(**own)
    if options.allow_other_env and not options.init_from:
        raise ValueError("--allow-other-env would do nothing here: it needs --init-from.")
    if options.init_from:
        options, inherited = _inherit(options, own)
        values = inherited | values
    agent = AGENTS[options.agent](options.env, model=options.model or None, check=False, **values)
    if options.check or (options.model and "check" not in own):
        agent.check()
    if options.init_from:
        agent.init_from(options.init_from, options.allow_other_env)
    return agent


def _inherit(options: RunConfig, own: dict[str, Any]) -> tuple[RunConfig, dict[str, Any]]:
    """With --init-from, the saved model's agent, env and shape are the defaults."""
    file, saved = model_file.read(options.init_from)
    code = config_file.own_code({"env": saved["env"], "model": saved["custom_model"]})
    for name, text in code.items():
        if name not in own:
            raise ValueError(f"{file} needs your own {name}. Add {flag(name)} {text or '...'}.")
    defaults = {"agent": saved["agent"], "env": saved["env"]}
    options = dataclasses.replace(options, **settings.read(RunConfig, defaults | own))
    envs = [names.resolve(options.env), saved["env"]]
    kept = OF_THE_WEIGHTS + (OF_THE_GAME if all(env in names.games() for env in envs) else ())
    is_usable = envs[0] == envs[1] or options.allow_other_env
    return options, {name: saved["config"].get(name) for name in kept if is_usable}


def _introduce(run: Run, chose_cpu: bool) -> None:
    agent = run.agent
    assert isinstance(agent, DQN)
    config, place = agent.config, agent.device
    about = place.model if place.is_gpu else "NumPy"
    reason = None if place.is_gpu or chose_cpu else device.why_no_gpu(0)
    lines = {
        "agent": f"{agent.name} on {agent.task.name}, for {format_count(config.total_timesteps)} "
        f"steps, with seed {config.seed}",
        "device": f"{place.name} ({about})" + (f": {reason}" if reason else ""),
        "preset": config.preset,
        "memory": f"{format_bytes(agent.replay_layout.nbytes)} "
        f"{'on the GPU' if agent.replay.home.is_gpu else 'of RAM'} "
        f"for a replay buffer of {format_count(config.buffer_size)} steps",
        "run folder": str(run.folder.path),
    }
    if run.saved_step is not None:
        lines["resumed"] = f"at step {agent.steps:,}, {'not ' * bool(run.inexact)}exactly"
    if run.saved_step and agent.steps >= config.total_timesteps:
        lines["note"] = "the run has reached its total. Raise -n to go further."
    elif config.total_timesteps <= config.learning_starts:
        lines["note"] = (
            f"the run ends within the prefill of {format_count(config.learning_starts)} steps, "
            "so it learns nothing. Raise -n, or lower --learning-starts."
        )
    for label, text in lines.items():
        say(f"{label:<11} {text}".replace("\n", "\n" + " " * 12))


def _what_is_left(run: Run, has_diverged: bool) -> str:
    path, step = run.folder.path, run.agent.steps
    if has_diverged:
        return (
            f"stopped at step {step:,}; the checkpoint and the model in {path} are of step "
            f"{run.saved_step:,}. Start a new run from them with --init-from."
        )
    which = "" if run.saved_step == step else f" from the checkpoint of step {run.saved_step:,}"
    command = starting.resume_command(path, run.config())
    return f"stopped at step {step:,}. To carry on{which}:\n{command}"


def _shares(seconds: dict[str, float]) -> str:
    total, parts = sum(seconds.values()), sorted(seconds.items(), key=lambda part: -part[1])
    return ", ".join(f"{name} {spent / total:.0%}" for name, spent in parts if spent > total / 200)
