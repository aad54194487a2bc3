"""What the agent predicted, against the discounted return that really followed."""

import contextlib
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.agent import Agent
from agents.report import style
from agents.report.runs import Run
from agents.report.watching import Player

STEPS = 3_000
MOST_UNSEEN = 0.05
"""A step counts if the rewards after the game was cut off could weigh no more than this in it."""
STEPS_DRAWN = 600
MOST_TRACES = 4


class Trace(NamedTuple):
    """Q(s, a) for each step that counts, its return, and the number of its game."""

    predicted: np.ndarray
    returns: np.ndarray
    games: np.ndarray


def discounted_returns(
    rewards: Sequence[float], terminated: Sequence[bool], gamma: float, last_value: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each step's return, and the weight in it of `last_value`, which stands in past a cut."""
    returns, unseen = np.empty(len(rewards)), np.empty(len(rewards))
    later, weight = last_value, 1.0
    for t in reversed(range(len(rewards))):
        discount = 0 if terminated[t] else gamma
        returns[t] = later = rewards[t] + discount * later
        unseen[t] = weight = discount * weight
    return returns, unseen


def measure(agent: Agent, seed: int = 0, steps: int = STEPS) -> Trace:
    """Rewards are clipped and lives end as they do in training, since that is what Q predicts."""
    gamma = getattr(agent.config, "gamma", None)
    if gamma is None or not hasattr(agent, "q_values"):
        raise ValueError(f"a {agent.name} agent has no Q-values to hold to its returns.")
    parts: list[np.ndarray] = []
    with contextlib.closing(Player(agent, seed)) as player:
        played = 0
        while played < steps:
            game = [
                (moment.q_values[moment.action], moment.reward, moment.terminated)
                for moment in itertools.islice(player.game(), steps)
                if moment.q_values is not None
            ]
            predicted, rewards, terminated = np.array(game, float).T
            past_the_end = (predicted[-1] - rewards[-1]) / (gamma or math.inf)
            returns, unseen = discounted_returns(rewards, terminated, gamma, past_the_end)
            numbers = np.full(len(game), len(parts))
            parts.append(np.array([predicted, returns, numbers])[:, unseen <= MOST_UNSEEN])
            played += len(game)
    trace = Trace(*np.hstack(parts))
    if not len(trace.returns):
        raise ValueError(
            f"every game was cut short before its return at a discount of {gamma:g} was known, "
            "so there is nothing to hold the Q-values to."
        )
    return trace


def by_group(traces: Mapping[Run, Trace]) -> dict[str, list[Trace]]:
    groups: dict[str, list[Trace]] = {}
    for run, trace in traces.items():
        groups.setdefault(f"{run.label} on {run.env}" if run.env else run.label, []).append(trace)
    return groups


@style.styled()
def draw(traces: Mapping[str, Sequence[Trace]]) -> Figure:
    """By label, a trace for each seed."""
    drawn = list(traces)[:MOST_TRACES]
    heights = [2.0] * len(drawn) + [0.9 + 0.4 * len(traces)]
    figure = Figure((8, sum(heights)))
    above, below = style.split(figure, sum(heights[:-1]), heights[-1])
    rows = above.subplots(len(drawn), squeeze=False, sharex=True)[:, 0]
    for axes, label in zip(rows, drawn, strict=True):
        _draw_trace(axes, traces[label][0], label)
    rows[-1].set_xlabel("steps played")
    above.legend(*rows[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    _draw_excess(below.subplots(), traces)
    style.caption(
        figure,
        "Returns are discounted, and rewards clipped, as in training. Steps too near a time limit "
        "for their return to be known are left out. The traces are of each group's first run. "
        "A bar is the mean over all the steps played, and a dot is one run.",
    )
    return figure


def _draw_trace(axes: Axes, trace: Trace, label: str) -> None:
    predicted, returns, games = (column[:STEPS_DRAWN] for column in trace)
    starts = np.flatnonzero(np.diff(games)) + 1  # NaN there parts one game's line from the next.
    x, predicted, returns = (
        np.insert(column, starts, np.nan)
        for column in (np.arange(len(games), dtype=float), predicted, returns)
    )
    axes.plot(x, predicted, ".-", color=style.COLOURS[1], ms=1.5, label="predicted Q(s, a)")
    axes.plot(x, returns, ".-", color="black", lw=1, ms=1, label="the return that followed")
    axes.set_title(textwrap.shorten(label, 90), loc="left")
    axes.set_ylabel("value")
    axes.margins(x=0)
    axes.grid()


def _draw_excess(axes: Axes, traces: Mapping[str, Sequence[Trace]]) -> None:
    labels = []
    for y, (label, seeds) in enumerate(traces.items()):
        excess = [np.mean(trace.predicted - trace.returns) for trace in seeds]
        axes.barh(y, np.mean(excess), 0.55, color=style.COLOURS[1], alpha=0.45)
        axes.scatter(excess, [y] * len(excess), s=14, color="black", zorder=3)
        labels.append(
            f"{textwrap.shorten(label, 40)}: {np.mean(excess):+.3g}".replace(": -", ": −")
        )
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel("predicted less real; above 0 is an overestimate")
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
