"""`nnet-gpu train`."""

import dataclasses
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from agents import settings
from agents.actor import DivergedError
from agents.agent import Agent
from agents.cli.flags import BadInput, Parser
from agents.cli.progress import ProgressReport, say
from agents.config import DQNConfig
from agents.dqn import DQN
from agents.registry import AGENTS
from agents.settings import setting
from agents.training.callbacks import Callback
from agents.training.loop import crossings
from agents.training.run_folder import RunFolder, unused_folder
from nnet_gpu import device
from nnet_gpu.testing.inspector import Fault
from replay.layout import ReplayTooLarge, choose_home, format_bytes, format_count

SUMMARY = (
    "Train an agent, evaluate it and write a run folder. The preset is fast on a GPU, laptop "
    "without one, and classic where observations are not images. Any flag overrides its preset. "
    "Numbers may be typed 10M, 500k, 1e4 or 1_000."
)


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    agent: Literal["dqn", "ddqn"] = setting(
        "ddqn", "the algorithm; ddqn by default", also=("algo",)
    )
    env: str = setting(
        "pong", "an Atari game or a Gymnasium id; pong by default", also=("game", "env_id")
    )
    model: str = setting("", "your own torso, as FILE.py:FUNCTION")
    check: bool = setting(False, "only check the network; --no-check trains yours unchecked")
    run_dir: str = setting("", "the run's folder; by default a new one under runs/")
    eval_episodes: int = setting(10, "games in an evaluation; 10 by default, 0 for none", least=0)
    eval_freq: int = setting(0, "steps between evaluations; by default only at the end", least=0)


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [--agent dqn|ddqn] [--env NAME] [-n STEPS] [more flags]"
    parser.add_fields(RunConfig, "the run")
    parser.add_fields(DQNConfig, "the agent")
    parser.set_defaults(command=train)


def train(given: dict[str, Any]) -> None:
    # Everything that can be refused is refused here, before any process or file is made.
    try:
        check = given.pop("check", None)
        agent, run = _make_agent(given, check)
        if check:
            count = sum(parameter.size for parameter in agent.online.parameters())
            say(f"no fault found on {agent.device.name}; the network has {count:,} parameters")
            return
        folder = _make_folder(agent, run, chose_cpu=given.get("device", "").lower() == "cpu")
    except (ValueError, device.DeviceError, ReplayTooLarge, Fault) as error:
        raise BadInput(error) from None
    evaluations = Evaluations(run, folder)
    with agent:
        try:
            agent.learn(callbacks=[folder, evaluations, ProgressReport(agent)])
        except BaseException as error:
            if not isinstance(error, DivergedError):
                _save(folder, evaluations)
                say(f"stopped at step {agent.steps:,}; the model so far is in {folder.path}")
            raise
    _save(folder, evaluations)  # First, so that an interrupted evaluation loses nothing.
    if evaluations.at_step != agent.steps:
        evaluations.evaluate(agent)
        folder.write_summary(evaluations.mean_return)
    say(f"saved to {folder.path}")


class Evaluations(Callback):
    def __init__(self, run: RunConfig, folder: RunFolder) -> None:
        self.run, self.folder = run, folder
        self.mean_return: float | None = None
        self.at_step = -1

    def on_step(self, agent: Agent) -> None:
        if crossings(agent.steps - agent.config.num_envs, agent.steps, self.run.eval_freq):
            self.evaluate(agent)

    def evaluate(self, agent: Agent) -> None:
        if returns := agent.evaluate(self.run.eval_episodes):
            self.mean_return, self.at_step = statistics.fmean(returns), agent.steps
            self.folder.keep_if_best(self.mean_return)
            say(
                f"evaluation at step {agent.steps:,}: mean return {self.mean_return:.1f} over "
                f"{len(returns)} episodes, from {min(returns):g} to {max(returns):g}"
            )


def _make_agent(given: dict[str, Any], check: bool | None) -> tuple[DQN, RunConfig]:
    run_names = [field.name for field in dataclasses.fields(RunConfig)]
    run = RunConfig(**settings.read(RunConfig, {name: given.pop(name, None) for name in run_names}))
    agent = AGENTS[run.agent](run.env, model=run.model or None, check=False, **given)
    if check or (run.model and check is None):
        agent.check()
    return agent, run


def _make_folder(agent: DQN, run: RunConfig, chose_cpu: bool) -> RunFolder:
    with device.using(agent.device):
        replay_home = choose_home(agent.replay_layout, agent.config.replay_on)
    path = Path(run.run_dir).expanduser() if run.run_dir else unused_folder(agent)
    folder = RunFolder(
        path, agent, {"eval_episodes": run.eval_episodes, "eval_freq": run.eval_freq}
    )
    _introduce(agent, replay_home, path, chose_cpu)
    return folder


def _introduce(agent: DQN, replay_home: device.Device, path: Path, chose_cpu: bool) -> None:
    config, place = agent.config, agent.device
    about = place.model if place.is_gpu else "NumPy"
    reason = None if place.is_gpu or chose_cpu else device.why_no_gpu(0)
    lines = {
        "agent": f"{agent.name} on {agent.task.name}, for {format_count(config.total_timesteps)} "
        f"steps, with seed {config.seed}",
        "device": f"{place.name} ({about})" + (f": {reason}" if reason else ""),
        "preset": config.preset,
        "memory": f"{format_bytes(agent.replay_layout.nbytes)} "
        f"{'on the GPU' if replay_home.is_gpu else 'of RAM'} "
        f"for a replay buffer of {format_count(config.buffer_size)} steps",
        "run folder": str(path),
    }
    if config.total_timesteps <= config.learning_starts:
        lines["note"] = (
            f"the run ends within the prefill of {format_count(config.learning_starts)} steps, "
            "so it learns nothing. Raise -n, or lower --learning-starts."
        )
    for label, text in lines.items():
        say(f"{label:<11} {text}".replace("\n", "\n" + " " * 12))


def _save(folder: RunFolder, evaluations: Evaluations) -> None:
    folder.write_model()
    folder.write_summary(evaluations.mean_return)
