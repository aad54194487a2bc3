"""Train the default recipe on eight games, and rewrite its tables in docs/results.md.

    python -m benchmarks.atari

What is in benchmarks/results/general/ is only read. Move that away to train again.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import agents
from agents.loading import stored_defaults
from benchmarks import table
from benchmarks.jobs import ROOT
from benchmarks.played import Run, played
from nnet_tools.report import quoted, reference, statistics
from nnet_tools.sweep.matching import changed_settings

PAGE = ROOT / "docs" / "results.md"
SIFTED_ON = "boxing pong assault breakout"
GAMES = f"{SIFTED_ON} freeway kung_fu_master name_this_game road_runner"
SEEDS, MORE_ON_PONG = "4 5", "6 7 8"
"""Seeds 0 to 3 chose the recipe."""
LONG_GAMES, LONG_SEED = "boxing assault breakout", "4"

DRQ = {
    "assault": 580,
    "boxing": 9.0,
    "breakout": 19.8,
    "freeway": 20.3,
    "kung_fu_master": 11_467,
    "pong": -9.1,
    "road_runner": 11_211,
}
"""DrQ(ε) after 100k steps, from Agarwal et al. (2021)."""


def require_todays_defaults(run: Run) -> None:
    """A sweep lets a run keep the defaults that it began with, and a table must not."""
    with agents.DoubleDQN(run.game, seed=run.config["seed"], device="cpu") as agent:
        today = json.loads(json.dumps(dataclasses.asdict(agent.config)))
    then = json.loads(json.dumps(stored_defaults(type(agent)))) | run.config
    if changed := changed_settings(then, today):
        sys.exit(
            f"error: a run of {run.game} has other settings than today's, {changed}. Move its "
            "folder and benchmarks/results/general/ away."
        )


def score(value: float | None) -> str:
    text = "" if value is None else f"{value:,.{1 if abs(value) < 100 else 0}f}"
    return text.replace("-", "−")


def markdown(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def dopamine(agent: str, game: str) -> float:
    """Its mean return in training, over the last quarter of 1M steps."""
    (source,) = (each for each in quoted.SOURCES if each.column == f"dopamine_{agent}")
    return dict(source.points(game))[1_000_000]


def games_table(runs: Sequence[Run]) -> str:
    games = sorted({run.game for run in runs})
    by_game = {game: [run for run in runs if run.game == game] for game in games}
    dqn, iqn = ({game: dopamine(agent, game) for game in games} for agent in ("dqn", "iqn"))
    ours = [
        {game: np.array([measure(run) for run in each]) for game, each in by_game.items()}
        for measure in (lambda run: run.evaluation, Run.last_quarter)
    ]
    rows = [
        [
            game.replace("_", " ").title(),
            *("; ".join(map(score, scores[game])) for scores in ours),
            f"{reference.human_normalised(game, ours[0][game]).mean():.2f}",
            *(score(published.get(game)) for published in (dqn, iqn, DRQ)),
        ]
        for game in by_game
    ]
    theirs = [{game: np.array([each[game]]) for game in by_game} for each in (dqn, iqn)]
    rows.append(["**IQM**, human-normalised", *map(_iqm, ours), "", *map(_iqm, theirs), ""])
    ours_heading = ["Game", "Evaluation", "Last quarter", "Human = 1"]
    return markdown([*ours_heading, "DQN, 1M", "IQN, 1M", "DrQ(ε), 100k"], rows)


def pong_table(runs: Sequence[Run]) -> str:
    rows = [
        ["Evaluation", *(score(run.evaluation) for run in runs)],
        ["Last quarter", *(score(run.last_quarter()) for run in runs)],
    ]
    return markdown(["Pong, seed", *(str(run.config["seed"]) for run in runs)], rows)


def long_table(runs: Sequence[Run]) -> str:
    rows = []
    for run in sorted(runs, key=lambda run: run.game):
        scores = [run.last_quarter(0.5), run.last_quarter(), dopamine("iqn", run.game)]
        rows.append([run.game.title(), *map(score, [*scores, run.evaluation])])
    return markdown(["Game", "Last quarter of 500k", "Of 1M", "IQN's", "Our evaluation"], rows)


def _iqm(scores: dict[str, np.ndarray]) -> str:
    sample = {game: reference.human_normalised(game, each) for game, each in scores.items()}
    value, low, high = statistics.bootstrap(statistics.interquartile_mean, sample)
    return f"**{value:.2f}**" + (f" ({low:.2f} to {high:.2f})" if high - low > 1e-9 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/results"), help="their folder")
    folder = parser.parse_args().runs

    def runs_of(name: str, games: str, seeds: str, steps: str = "200k") -> list[Run]:
        flags = f"--device cpu --env {games} --seed {seeds} -n {steps}"
        runs = played(f"general/{name}", flags, folder / steps)
        for run in runs:
            require_todays_defaults(run)
        return runs

    games = runs_of("games", GAMES, SEEDS)
    table.rewrite(PAGE, "games", games_table(games))
    pong = [run for run in games if run.game == "pong"] + runs_of("pong", "pong", MORE_ON_PONG)
    table.rewrite(PAGE, "pong", pong_table(pong))
    table.rewrite(PAGE, "long", long_table(runs_of("long", LONG_GAMES, LONG_SEED, "1M")))


if __name__ == "__main__":
    main()
