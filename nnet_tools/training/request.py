"""`nnet-gpu train`: from what was typed, to a run that has been trained."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agents import loading, settings
from agents.base import configuring, model_file
from agents.base.agent import Agent
from agents.base.configuring import Values
from agents.base.hooks import Callback
from agents.base.network_agent import NetworkAgent
from agents.base.replay_agent import ReplayAgent
from agents.base.rollout_agent import RolloutAgent
from agents.base.stored import Stored
from agents.config import NetworkConfig, RunSettings
from agents.errors import DivergedError, Setting, UsageError
from agents.loading import AGENTS
from agents.user_code import TORSO_KEYS, names_a_file
from envs import names
from envs.protocol import EnvError
from nnet_gpu import backends, device
from nnet_tools.console import RunFailed, as_flag, refusing, say
from nnet_tools.training import config_file, own_callbacks, own_code, starting
from nnet_tools.training.options import Origin, RunConfig, every_setting
from nnet_tools.training.progress import ProgressReport
from nnet_tools.training.run import Run, require_possible
from replay.layout import format_bytes, format_count


@dataclass
class Request:
    """The settings that were named, sorted by whose they are."""

    options: Values = field(default_factory=dict)
    """Of RunConfig. Code is named only here, and only by the user."""
    run_settings: Values = field(default_factory=dict)
    given: Values = field(default_factory=dict)
    """The agent's, from flags and from a file of the user's."""
    inherited: Values = field(default_factory=dict)
    """The agent's, from the config.json of an earlier run."""


def train(typed: Values, callbacks: Iterable[Callback] = ()) -> None:
    callbacks = [ProgressReport(), *callbacks]
    with refusing(OSError):  # All that can be refused is, before any file is made or changed.
        request = read(typed)
        options = RunConfig(**request.options)
        own = own_callbacks.find(options.callback)
        if options.resume:
            run = _reopen(request, callbacks + own_callbacks.make(own), list(own))
        else:
            agent = _make_agent(request)
            if options.check and isinstance(agent, NetworkAgent):
                count = sum(parameter.size for parameter in agent.network.parameters())
                say(f"no fault found on {agent.device.name}; the network has {count:,} parameters")
                return
            callbacks += own_callbacks.make(own)
            run = starting.new_run(agent, options.run_dir, callbacks, **request.run_settings)
            run.callback_sources = list(own)
    with run.agent:
        _introduce(
            run, chose_cpu=(request.inherited | request.given).get("device", "").lower() == "cpu"
        )
        try:
            run.train()
        except BaseException as error:
            if run.saved_step is not None:
                say(_what_is_left(run, options, has_diverged=isinstance(error, DivergedError)))
            if (
                isinstance(error, EnvError) and run.saved_step is not None
            ):  # The run has begun, so this is no refusal.
                raise RunFailed(error) from None
            raise
    say(f"time went to {_shares(run.agent.stopwatch.seconds)}")
    say(f"saved to {run.folder.path}")


def dry_run(typed: Values, on_gpu: bool) -> tuple[Agent, RunSettings]:
    """The agent and the settings that `train` would have, made on the CPU and with no replay."""
    request = read(typed | {"device": "cpu", "check": False})
    agent = _make_agent(request, as_on_gpu=on_gpu)
    require_possible(run_settings := RunSettings(**request.run_settings), agent)
    return agent, run_settings


def read(typed: Values) -> Request:
    """Flags, over the file that `config` names."""
    for name in ("resume", "init_from", "config"):
        if not typed.get(name, "unset").strip():  # As an unset shell variable leaves it.
            raise UsageError(Setting(name), " is empty. Give it a path, or leave it out.")
    if "config" not in typed:
        return _sorted(typed, typed.get("agent"))
    file = config_file.read(Path(os.path.expanduser(typed["config"])))
    if file.run:
        request, before = _of_a_run(file, file.run, typed), file.run.agent
    else:
        announce(file, typed)
        before = file.values.get("agent")
        try:
            request = _sorted(file.values, typed.get("agent", before))
        except UsageError as error:
            raise UsageError(f"{file.path}: ", error) from None
    flags = _sorted(typed, typed.get("agent", request.options.get("agent")))
    if before and typed.get("agent", before) != before:
        now = loading.agent_named(typed["agent"])
        request.given = _for_another_agent(request.given, before, now)
        request.inherited = _for_another_agent(request.inherited, before, now)
    request.options |= flags.options
    request.run_settings |= flags.run_settings
    request.given |= flags.given
    return request


def announce(file: config_file.ConfigFile, typed: Values) -> None:
    """Say what code a file of the user's is about to make us load."""
    for code in config_file.code_in(file.values):
        if code.name not in typed:
            say(f"loading the code that {file.path} names: {as_flag(code)}")


def _settings_beside(agent: Any) -> type:
    """That agent's settings, and those of the others, which are later refused as theirs."""
    is_known = isinstance(agent, str) and (names_a_file(agent) or settings.spelled(agent) in AGENTS)
    return every_setting(loading.agent_named(agent).config_type) if is_known else every_setting()


def _sorted(values: Values, agent: Any) -> Request:
    return Request(*settings.read_each([RunConfig, RunSettings, _settings_beside(agent)], values))


def _of_a_run(file: config_file.ConfigFile, run: Stored, typed: Values) -> Request:
    run = run.for_env(typed.get("env"))
    run.require_named(typed)
    if lacking := [name for name in file.from_python if name != "agent" or name not in typed]:
        raise UsageError(
            f"{file.path} is of a run with your own {' and '.join(lacking)}. Repeat it from Python",
            *([", or name the class with ", Setting("agent")] if lacking == ["agent"] else []),
            ".",
        )
    absent = own_callbacks.absent(file.callbacks, typed.get("callback", ()))
    own_callbacks.require_named(file.path, absent, " Or delete them from the file.")
    is_own = names_a_file(typed.get("agent", ""))
    of_agent = _settings_beside(typed["agent"] if is_own else run.agent)
    origin, run_settings, inherited = run.settings(Origin, RunSettings, of_agent)
    options = {name: value for name, value in (("agent", run.agent), ("env", run.env)) if value}
    if file.is_whole and (name := run.agent if run.agent in AGENTS else typed.get("agent")):
        inherited = loading.stored_defaults(loading.agent_named(name)) | inherited
    return Request(options | origin, run_settings, {}, inherited)


def _for_another_agent(values: Values, before: str, now: type[Agent]) -> Values:
    """Without what only the other takes, and without the switches that make each what it is."""
    if settings.spelled(before) == now.name:
        return values
    switches = {*now.switches, *getattr(AGENTS.get(settings.spelled(before)), "switches", ())}
    return {n: v for n, v in values.items() if n in settings.names(now.config_type) - switches}


def _reopen(request: Request, callbacks: list[Callback], sources: list[str]) -> Run:
    options = RunConfig(**request.options)
    if options.check:
        raise UsageError(Setting("check"), " trains nothing, so it cannot resume. Leave it out.")
    values = request.run_settings | request.inherited | request.given
    named = ("agent", "env", *TORSO_KEYS, "run_dir", "init_from")
    values |= {name: request.options[name] for name in named if request.options.get(name)}
    if names_a_file(options.agent):
        values["agent"] = loading.agent_named(options.agent)
    may_change = options.allow_changed_code
    return starting.reopen_run(options.resume, callbacks, may_change, sources, **values)


def _make_agent(request: Request, as_on_gpu: bool = False) -> Agent:
    if request.options.get("init_from"):
        _inherit_from_model(request)
    options = RunConfig(**request.options)
    kind, given, inherited = loading.agent_named(options.agent), request.given, request.inherited
    for name in ("allow_other_env", "torso_only"):
        if getattr(options, name) and not options.init_from:
            needs = " would do nothing here: it needs ", Setting("init_from"), "."
            raise UsageError(Setting(name), *needs)
    torsos = {name: request.options[name] for name in TORSO_KEYS if request.options.get(name)}
    if torsos or options.check:
        given = given | torsos | {"check": False}
    configuring.refuse_others_settings(kind, inherited)
    if as_on_gpu:
        asked, task = inherited | given, configuring.task_for(options.env, inherited | given)
        suitable = configuring.suitable_defaults(
            kind, task, asked, True, given.get("transformers", ())
        )
        inherited = settings.defaults(kind.config_type) | suitable | inherited
    agent = loading.rebuild(kind, options.env, inherited, given)
    if isinstance(agent, NetworkAgent) and request.options.get("check", torsos):
        agent.check()
    if options.init_from:
        agent.init_from(options.init_from, options.allow_other_env, options.torso_only)
    return agent


def _inherit_from_model(request: Request) -> None:
    """With --init-from, the saved model's agent, env and shape are the defaults."""
    file, saved = model_file.read(request.options["init_from"])
    stored = Stored.of_model(file, saved).for_env(request.options.get("env"))
    stored.require_named(request.options | request.given)
    if "agent" not in request.options:
        request.options["agent"] = loading.agent_class(stored.agent, file).name
    request.options.setdefault("env", stored.env or "")
    kind = loading.agent_named(request.options["agent"])
    envs = {names.resolve(request.options["env"]), stored.trained_on}
    torso_only = request.options.get("torso_only")
    if len(envs) > 1 and not (torso_only or request.options.get("allow_other_env")):
        return  # Which `init_from` refuses.
    kept = settings.with_role(kind.config_type, "model", "meaning")
    if torso_only:
        kept &= settings.names(NetworkConfig) - {"normalize_rewards"}
    if len(envs) == 1:
        kept |= {"env_kwargs", "mode", "difficulty"}
    if envs <= {*names.games()}:
        kept |= settings.with_role(kind.config_type, "game")
    if torso_only and len(envs) > 1:
        kept -= {"actions"}
    # A model from before a setting has its default, whatever today's presets say.
    shape = {name: value for name, value in loading.stored_defaults(kind).items() if name in kept}
    shape |= stored.only(kept).settings(kind.config_type)[0]
    if saved["agent"] != kind.name:
        shared = saved["config"].keys() | settings.names(NetworkConfig)
        shape = {name: value for name, value in shape.items() if name in shared}
    request.inherited = _for_another_agent(shape, saved["agent"], kind) | request.inherited
    if kind in AGENTS.values() and not torso_only:  # One of the user's may well make its own.
        request.given["transformers"] = loading.stored_transformers(file, saved)


def _introduce(run: Run, chose_cpu: bool) -> None:
    agent = run.agent
    config, place = agent.config, agent.device
    about = place.model if place.is_gpu else backends.NAMES[config.cpu_backend]
    # Of any other reason to take the CPU, a warning has told.
    is_alone = not (place.is_gpu or chose_cpu) and device.why_no_gpus() == device.NO_DRIVER
    lines = {
        "agent": f"{agent.name} on {agent.task.name}, for {format_count(config.total_timesteps)} "
        f"steps, with seed {config.seed}",
        "device": f"{place.name} ({about})" + (f": {device.NO_DRIVER}" if is_alone else ""),
    }
    if (
        isinstance(agent, NetworkAgent)
        and about == "NumPy"
        and (why := backends.why_not_compiled())
    ):
        lines["faster"] = f"compiled kernels would train several times as fast, but {why}"
    if config.env_kwargs:
        lines["env kwargs"] = config.env_kwargs
    if preset := vars(config).get("preset"):
        lines["preset"] = preset
    if isinstance(agent, ReplayAgent):
        lines["memory"] = (
            f"{format_bytes(agent.replay_layout.nbytes)} "
            f"{'on the GPU' if agent.replay.home.is_gpu else 'of RAM'} "
            f"for a replay buffer of {format_count(agent.config.buffer_size)} steps"
        )
    lines["run folder"] = str(run.folder.path)
    if run.saved_step is not None:
        lines["resumed"] = f"at step {agent.steps:,}, {'not ' * bool(run.inexact)}exactly"
    if run.saved_step and agent.steps >= config.total_timesteps:
        lines["note"] = "the run has reached its total. Raise -n to go further."
    elif config.total_timesteps <= getattr(config, "learning_starts", 0):
        lines["note"] = (
            f"the run ends within the prefill of {format_count(config.learning_starts)} steps, "
            "so it learns nothing. Raise -n, or lower --learning-starts."
        )
    elif config.total_timesteps <= config.num_envs * getattr(config, "longest_window", 0):
        lines["note"] = "the run ends before its first n-step return, so it learns nothing."
    elif isinstance(agent, RolloutAgent) and config.total_timesteps < agent.config.rollout_size:
        lines["note"] = (
            f"the run ends within its first rollout of {agent.config.rollout_size:,} steps, "
            "so it learns nothing. Raise -n, or lower --rollout-steps."
        )
    for label, text in lines.items():
        say(f"{label:<11} {text}".replace("\n", "\n" + " " * 12))


def _what_is_left(run: Run, options: RunConfig, has_diverged: bool) -> str:
    path, step = run.folder.path, run.agent.steps
    if has_diverged:
        return (
            f"stopped at step {step:,}; the checkpoint and the model in {path} are of step "
            f"{run.saved_step:,}. Start a new run from them with --init-from."
        )
    which = "" if run.saved_step == step else f" from the checkpoint of step {run.saved_step:,}"
    code = Stored.of_run(path, run.config() | {"agent": options.agent}).own_code
    command = own_code.resume_command(path, code, *own_callbacks.as_flags(run.callback_sources))
    return f"stopped at step {step:,}. To carry on{which}:\n{command}"


def _shares(seconds: dict[str, float]) -> str:
    total, parts = sum(seconds.values()), sorted(seconds.items(), key=lambda part: -part[1])
    return ", ".join(f"{name} {spent / total:.0%}" for name, spent in parts if spent > total / 200)
