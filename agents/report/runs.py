"""Finding runs, ours or Stable-Baselines3's, and grouping those that differ only in their seed."""

import contextlib
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from agents import model_file
from agents.config import RunSettings
from agents.errors import RunWarning
from agents.model_file import MODEL_FILE
from agents.report import tables
from agents.report.reference import describe
from agents.training.run_folder import (
    BEST_FILE,
    CONFIG_FILE,
    EPISODES_FILE,
    FORMAT_VERSION,
    SUMMARY_FILE,
)
from envs import names
from envs.protocol import RULES

EPISODES = ("step", "return", "seconds")
MONITOR = ("r", "l", "t")
FRAME_SKIP = 4

NOT_OF_THE_RECIPE = {
    *("format_version", "versions", "agent", "env", "seed", "total_timesteps"),
    *("device", "workers", "threads", "replay_on"),
    *(setting.name for setting in dataclasses.fields(RunSettings)),
}


@dataclass(eq=False)
class Run:
    """Each array has an entry for each game that ended, in order."""

    path: Path
    env: str | None
    steps: np.ndarray
    returns: np.ndarray
    seconds: np.ndarray | None
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    """Runs with the same label and env are seeds of one experiment."""
    named_model: Path | None = None

    @property
    def model(self) -> Path:
        """What to load: the file that was named, or else the folder."""
        if not (self.named_model or self.path.is_dir()):
            raise ValueError(
                f"{self.path} is a log, with no model. Name a run folder or a model file."
            )
        return self.named_model or self.path

    @property
    def game(self) -> str | None:
        return self.env if self.env in names.games() else None

    @property
    def frames_a_step(self) -> int:
        return self.config.get("frame_skip", FRAME_SKIP) if self.game else 1

    @property
    def total_steps(self) -> float:
        return max(self.summary.get("steps", 0), self.steps.max(initial=0))

    def shown_settings(self) -> dict[str, Any]:
        idle = ["format_version", "versions"]
        idle += [] if self.game else RULES
        shown = {name: value for name, value in self.config.items() if name not in idle}
        return shown | self.config.get("versions", {})

    def along(self, axis: str) -> np.ndarray:
        if axis != "time":
            return self.steps * (self.frames_a_step if axis == "frames" else 1)
        if self.seconds is None:
            raise ValueError(f"{self.path} has no column of seconds. Plot it against steps.")
        return self.seconds

    def last_training_return(self) -> float | None:
        """The mean over the games that ended in the last tenth of the steps."""
        if not len(self.steps):
            return None
        return float(self.returns[self.steps >= 0.9 * self.steps[-1]].mean())


def find(
    paths: Iterable[str], labels: Sequence[str] = (), env: str | None = None, timed: bool = True
) -> list[Run]:
    """The runs at or under each path, labelled. `env` is for logs that name none.

    Unless `timed`, the column of seconds, which is the slowest to read, may be left out.
    """
    paths = list(paths)
    if labels and len(labels) != len(paths):
        raise ValueError(f"give a --label for each of the {len(paths)} paths, not {len(labels)}.")
    places: dict[Path, tuple[Path, str]] = {}
    for given, label in zip(paths, labels or [""] * len(paths), strict=True):
        for path in _places(Path(given).expanduser()):
            places.setdefault(path.resolve(), (path, label))
    found: dict[Path, Run] = {}
    faults = []
    for path, label in places.values():
        try:
            run = dataclasses.replace(read(path, env, timed), label=label)
        except ValueError as error:
            faults.append(error)
        else:  # A run may be named twice, by its folder and by a file in it.
            found.setdefault(run.path.resolve(), run)
    if not found:
        raise faults[0]
    for fault in faults:
        warnings.warn(f"a run is left out: {fault}", RunWarning, stacklevel=1)
    runs = list(found.values())
    _label_by_settings([run for run in runs if not run.label and "agent" in run.config])
    _label_by_path([run for run in runs if not run.label])
    for run in runs:  # A path need not be Unicode, nor printable, and a figure's text must be.
        run.label = re.sub(r"[\0-\x08\x0b-\x1f]", "?", run.label.encode(errors="replace").decode())
    return runs


def grouped(runs: Iterable[Run], by: str) -> dict[Any, list[Run]]:
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(getattr(run, by), []).append(run)
    return groups


def short_names(runs: Sequence[Run]) -> list[str]:
    """Each run's path, from the folder that holds them all."""
    paths = [Path(os.path.abspath(run.path)) for run in runs]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root).as_posix() for path in paths]


def read(path: Path, env: str | None = None, timed: bool = True) -> Run:
    """A run folder, a folder of monitor files, one log, or a model file."""
    if path.suffix.lower() == ".safetensors" and path.is_file():
        return _from_model(path)
    if (path / MODEL_FILE).is_file() and not (_logs(path) or (path / CONFIG_FILE).is_file()):
        return _from_model(path / MODEL_FILE)
    folder = path if path.is_dir() else path.parent
    logs = [
        tables.read(file, [EPISODES if timed else EPISODES[:2], MONITOR]) for file in _logs(path)
    ]
    if logs and "r" in logs[0].columns:
        return _from_monitors(path, logs, env)
    config, summary = (_read_json(folder / name) for name in (CONFIG_FILE, SUMMARY_FILE))
    columns = logs[0].columns if logs else dict.fromkeys(EPISODES, np.empty(0))
    order = np.argsort(columns["step"], kind="stable")
    steps, returns = columns["step"][order], columns["return"][order]
    seconds = columns["seconds"][order] if "seconds" in columns else None
    path = folder if path.name.lower() == EPISODES_FILE else path
    return Run(path, config.get("env") or _resolved(env), steps, returns, seconds, config, summary)


def _places(path: Path) -> list[Path]:
    if not path.exists():
        raise ValueError(f"there is no {path}. Name a run folder, or a CSV file of episodes.")
    if path.is_file():
        return [path]
    places, seen = [], set()
    for name, inside, _ in os.walk(path, followlinks=True):
        folder = Path(name)
        inside.sort()
        if folder.resolve() in seen:
            inside.clear()
        elif _is_run(folder):
            places.append(folder)
        seen.add(folder.resolve())
    if not places:
        raise ValueError(
            f"there is no run in {path}: no episodes.csv and no monitor.csv. "
            "Name a run folder, or a folder of them."
        )
    return places


def _is_run(folder: Path) -> bool:
    return bool(_logs(folder)) or (folder / MODEL_FILE).is_file()


def _logs(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted(path.iterdir())
    ours = [file for file in files if file.name.lower() == EPISODES_FILE]
    return ours or [file for file in files if file.name.lower().endswith("monitor.csv")]


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, or is another program's."""
    if not path.is_file():
        return {}
    try:
        values = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not JSON ({error}). Mend it, or remove it.") from None
    if not isinstance(values, dict) or not isinstance(values.get("format_version"), int):
        return {}
    if values["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a later release. Upgrade nnet-gpu.")
    return values


def _from_model(path: Path) -> Run:
    """With the curve of the run that saved it, if it still lies there."""
    if path.name in (MODEL_FILE, BEST_FILE) and (path.parent / CONFIG_FILE).is_file():
        run = dataclasses.replace(read(path.parent), named_model=path)
        if path.name == BEST_FILE:  # The folder's summary is of the last model.
            _, best = model_file.read(path)
            run.summary = {name: best.get(name) for name in ("steps", "eval_return")}
        return run
    (_, values), nothing = model_file.read(path), np.empty(0)
    config = {"agent": values["agent"], "env": values["env"]} | values["config"]
    config["model"] = values["custom_model"]
    summary = {"steps": values.get("steps", 0)}
    return Run(path, values["env"], nothing, nothing, nothing, config, summary, named_model=path)


def _from_monitors(path: Path, logs: list[tables.Table], env: str | None) -> Run:
    """Each env of a run has a file. Steps are the lengths, added up in the order of time."""
    logs = [log for log in logs if "r" in log.columns]
    # By pattern, since a spreadsheet cuts this line of JSON into cells and quotes them.
    named = re.search(r"env_id\W+(?!None|null)(\w[\w/:.-]*)", logs[0].above)
    env_id = named[1] if named else env or ""
    starts = [re.search(r"t_start\W+(\d+(\.\d+)?)", log.above) for log in logs]
    began = np.array([float(start[1]) if start else 0 for start in starts])
    returns, lengths = (np.concatenate([log.columns[name] for log in logs]) for name in "rl")
    # A monitor that knows such an id lies under the wrapper that skips frames.
    if named and "noframeskip" in env_id.lower():
        lengths = lengths / FRAME_SKIP
    seconds, order = None, np.arange(len(returns))
    if all("t" in log.columns for log in logs):
        delays = began - began.min()
        seconds = np.concatenate([log.columns["t"] + delays[i] for i, log in enumerate(logs)])
        order = np.argsort(seconds, kind="stable")
        seconds = seconds[order]
    path = path.parent if path.name.lower() == "monitor.csv" else path
    steps = lengths[order].cumsum()
    return Run(path, _resolved(env_id), steps, returns[order], seconds, {"env_id": env_id})


def _resolved(env: str | None) -> str | None:
    with contextlib.suppress(ValueError):  # Another program may know envs that we do not.
        return env and names.resolve(env)
    return env


def _label_by_settings(runs: list[Run]) -> None:
    """The agent, and then only what tells a run from the others."""
    presets_vary = any(varying(alike, ["preset"]) for alike in grouped(runs, "env").values())
    for run in runs:
        run.label = str(run.config["agent"])
        run.label += f", {_setting(run, 'preset')}" if presets_vary else ""
    for alike in grouped(runs, "label").values():
        # Settings that go with the env, as a preset's may, do not split a recipe across games.
        of_envs = grouped(alike, "env").values()
        keys = dict.fromkeys(key for of_env in of_envs for key in varying(of_env))
        for run in alike:
            run.label += "".join(f", {key} {_setting(run, key)}" for key in keys)


def varying(runs: Sequence[Run], keys: Iterable[str] | None = None) -> list[str]:
    """The settings that differ among these runs; by default, of all that make a recipe."""
    if keys is None:
        keys = dict.fromkeys(k for run in runs for k in run.config if k not in NOT_OF_THE_RECIPE)
    return [key for key in keys if len({_setting(run, key) for run in runs}) > 1]


def _setting(run: Run, key: str) -> str:
    value = run.config.get(key)
    if isinstance(value, dict) and "sha256" in value:  # Code is the same wherever its file lies.
        return f"{value.get('function')} {str(value['sha256'])[:6]}"
    return describe(value)


def _label_by_path(runs: list[Run]) -> None:
    """The path, less its seed: seed3, or the 3 of RL Baselines3 Zoo's CartPole-v1_3."""
    for run, name in zip(runs, short_names(runs) if runs else [], strict=True):
        env_id = re.escape(run.config.get("env_id", "").replace("/", "-") or "\0")
        stem = re.sub(rf"(?i)[-_ ]?(seed[-_= ]?\d+|{env_id}(_\d+)?|\.csv$)", "", name)
        run.label = stem.strip("/-_ ") or "run"
