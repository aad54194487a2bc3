"""Try candidates for the default recipe, and rewrite their table in docs/results.md.

    python -m benchmarks.sifting

Each has 100k steps of four games, with seed 0. To try another, add it to CANDIDATES: those in
benchmarks/results/sifting/ are only read and timed.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from agents.settings import flag
from benchmarks import table
from benchmarks.atari import PAGE, SIFTED_ON, markdown, score
from benchmarks.default_speed import seconds_a_step
from benchmarks.played import Run, played
from nnet_tools.report import reference

GAMES = SIFTED_ON.split()

START = {
    "env": SIFTED_ON,
    "steps": "100k",
    "eval_episodes": 8,
    "preset": "laptop",
    "network": "whole-small",
    "layer_norm": "dense",
    "dueling": "on",
    "num_envs": 8,
    "buffer_size": "100k",
    "train_frequency": 4,
    "learning_starts": "4k",
    "n_step": 3,
    "n_step_start": 10,
    "gamma": 0.99,
    "gamma_start": 0.97,
    "anneal_steps": "100k",
    "epsilon_steps": "20k",
    "learning_rate": 2.5e-4,
    "weight_decay": 0.1,
    "target_sync": 32,
    "tau": 0.04,
}
FALLING = {"lr_schedule": "linear", "lr_steps": "100k"}


class Candidate(NamedTuple):
    parent: str
    about: str
    changes: dict[str, Any]
    """None leaves a flag out."""


CANDIDATES = {
    "A": Candidate("", "The start", START),
    "B": Candidate(
        "A",
        "γ fixed at 0.97; n falls in 50k",
        {"gamma": 0.97, "gamma_start": None, "anneal_steps": "50k"},
    ),
    "C": Candidate("B", "shifts of 2", {"image_shift": 2}),
    "D": Candidate(
        "A",
        "a rate from 1e-3 to 1e-4",
        FALLING | {"learning_rate": 1e-3, "lr_final": 0.1, "env": "boxing pong"},
    ),
    "E": Candidate(
        "A",
        "shifts of 4; priorities",
        {"image_shift": 4, "prioritized": "on", "priority_beta": 0.5, "priority_steps": 0},
    ),
    "F": Candidate(
        "A",
        "shifts of 2; n falls to 5; a rate from 3e-4 to 6e-5",
        FALLING | {"image_shift": 2, "n_step": 5, "learning_rate": 3e-4, "lr_final": 0.2},
    ),
    "G": Candidate(
        "F",
        "no LayerNorm, dueling or weight decay",
        dict.fromkeys(("layer_norm", "dueling", "weight_decay")),
    ),
    "H": Candidate(
        "F",
        "no shifts; priorities",
        {"image_shift": None, "prioritized": "on", "priority_beta": 0.5, "env": "boxing pong"},
    ),
    "I": Candidate("F", "32 quantiles: `qr-dqn --double`", {"agent": "qr-dqn", "double": "on"}),
    "J": Candidate("F", "Munchausen's target: `munchausen`", {"agent": "munchausen"}),
}


def settings_of(name: str) -> dict[str, Any]:
    parent, _, changes = CANDIDATES[name]
    return (settings_of(parent) if parent else {}) | changes


def flags_of(name: str) -> str:
    return " ".join(f"{flag(n)} {x}" for n, x in settings_of(name).items() if x is not None)


def costs(names: list[str]) -> dict[str, float]:
    """The time of a step of Breakout, as a multiple of the quickest candidate's."""
    runs = {name: settings_of(name) | {"env": "breakout"} for name in names}
    for run in runs.values():
        del run["steps"], run["eval_episodes"]  # Flags, but no settings of an agent.
    seconds = seconds_a_step(runs)
    return {name: each / min(seconds.values()) for name, each in seconds.items()}


def row(name: str, runs: list[Run], cost: float | None) -> list[str]:
    parent, about, _ = CANDIDATES[name]
    cells = {run.game: f"{score(run.last_quarter())}; {score(run.evaluation)}" for run in runs}

    def mean(measure: Callable[[Run], float]) -> str:
        scores = (reference.human_normalised(run.game, measure(run)) for run in runs)
        return f"{statistics.fmean(scores):.2f}"

    means = [""] * 3
    if cost:
        in_equal_steps = f"{mean(Run.last_quarter)}; {mean(lambda run: run.evaluation)}"
        means = [in_equal_steps, f"{cost:.2f}", mean(lambda run: run.last_quarter(1 / cost))]
    about = f"{parent}, with {about}" if parent else about
    return [name, about, *(cells.get(game, "") for game in GAMES), *means]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/sifting"), help="their folder")
    folder = parser.parse_args().runs
    results = {x: played(f"sifting/{x}", flags_of(x), folder / x) for x in CANDIDATES}
    times = costs([name for name, runs in results.items() if len(runs) == len(GAMES)])
    rows = [row(name, runs, times.get(name)) for name, runs in results.items()]
    heading = ["", "Candidate", *map(str.title, GAMES), "Mean, human = 1", "Time", "In equal time"]
    table.rewrite(PAGE, "sifting", markdown(heading, rows))


if __name__ == "__main__":
    main()
