"""The folder that a run leaves behind."""

import csv
import dataclasses
import importlib.metadata
import itertools
import json
import platform
import re
import time
from pathlib import Path
from typing import Any

from agents.agent import Agent
from agents.dqn import DQN
from agents.registry import MODEL_FILE
from agents.training.callbacks import Callback, Episode
from nnet_gpu.state import write_whole

FORMAT_VERSION = 1
BEST_FILE = "best.safetensors"
EPISODE_COLUMNS = ("step", "env", "return", "length", "seconds")
PACKAGES = ("nnet-gpu", "numpy", "ale-py", "gymnasium", "opencv-python-headless")


def unused_folder(agent: Agent) -> Path:
    env = re.sub(r"[^\w.-]+", "-", agent.task.name or "custom")
    name = f"{env}-{agent.name}-seed{agent.config.seed}"
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


class RunFolder(Callback):
    """Writes config.json at once, and a row of episodes.csv as each game ends."""

    def __init__(self, path: Path, agent: DQN, run_settings: dict[str, Any]) -> None:
        self.path, self.agent = path, agent
        self.started = self.ended = time.perf_counter()
        self.best_return = -float("inf")
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.glob("*.safetensors")) or (path / "config.json").exists():
                raise FileExistsError
            # Made exclusively, so that of two runs that start together only one gets the folder.
            self._write_row(EPISODE_COLUMNS, mode="x")
        except FileExistsError:
            raise ValueError(f"{path} is already in use. Choose another --run-dir.") from None
        except OSError as error:
            raise ValueError(
                f"cannot write to {path}: {error.strerror}. Choose another --run-dir."
            ) from None
        config = {"agent": agent.name, "env": agent.task.name} | dataclasses.asdict(agent.config)
        config["model"] = agent.custom_model and agent.custom_model.describe()
        self._write_json("config.json", config | run_settings | {"versions": _versions(agent)})

    def on_start(self, agent: Agent) -> None:
        self.started = time.perf_counter()

    def on_episode(self, agent: Agent, episode: Episode) -> None:
        score = int(episode.score) if episode.score.is_integer() else episode.score
        seconds = round(time.perf_counter() - self.started, 3)
        self._write_row((episode.step, episode.env, score, episode.length, seconds))

    def on_end(self, agent: Agent) -> None:
        self.ended = time.perf_counter()

    def keep_if_best(self, mean_return: float) -> None:
        if mean_return > self.best_return:
            self.best_return = mean_return
            self.agent.save(self.path / BEST_FILE)

    def write_model(self) -> None:
        self.agent.save(self.path / MODEL_FILE)

    def write_summary(self, eval_return: float | None) -> None:
        seconds = max(self.ended - self.started, 1e-9)
        summary = {
            "steps": self.agent.steps,
            "updates": self.agent.updates,
            "seconds": round(seconds, 3),
            "steps_per_second": round(self.agent.steps / seconds, 1),
            "device": self.agent.device.name,
            "eval_return": eval_return,
        }
        self._write_json("summary.json", summary)

    def _write_row(self, row: tuple[Any, ...], mode: str = "a") -> None:
        with (self.path / "episodes.csv").open(mode, newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerow(row)

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION} | values, indent=2)
        write_whole(self.path / name, f"{text}\n".encode())


def _versions(agent: Agent) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:  # Run from a checkout, or another build.
            versions[package] = "unknown"
    if agent.device.is_gpu:
        versions |= {"cupy": agent.device.xp.__version__, "gpu": agent.device.model}
    return versions
