"""The pictures that a run leaves in its folder. Failing to make one never ends the run.

What draws them is imported only when it is needed, so that training starts no later.
"""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from agents.agent import Agent
from agents.errors import RunWarning
from agents.training.callbacks import Callback
from agents.training.signals import Signals
from nnet_gpu.state import write_whole

if TYPE_CHECKING:
    from agents.report.watching import Player

CURVE_FILE, VIDEO_FOLDER = "curve.png", "videos"
MOST_SECONDS = 180


class Curve(Callback):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_end(self, agent: Agent) -> None:
        if agent.is_done:  # Else an error is on its way out, and should not be kept waiting.
            with _warning_only("the curve"):
                write_whole(self.folder / CURVE_FILE, self._draw())

    def _draw(self) -> bytes:
        from agents.report import curves, runs, style

        found = runs.find([str(self.folder)])
        return style.render(curves.draw(found) if len(found[0].returns) else curves.draw_nothing())


class Filming(Callback):
    """One more game at each evaluation."""

    def __init__(self, folder: Path, signals: Signals) -> None:
        self.folder, self.signals = folder / VIDEO_FOLDER, signals

    def on_evaluation(self, agent: Agent, returns: list[float]) -> None:
        from agents.report import video

        path = self.folder / f"step-{agent.steps:010}{video.best_suffix()}"
        with _warning_only("the video"), _playing(agent) as player:
            moments = itertools.takewhile(lambda _: self.signals.stop is None, player.game())
            video.film(player, moments, path, MOST_SECONDS)
        agent.stopwatch.lap("filming")


def require_pictures(agent: Agent) -> None:
    """Raises a ValueError that says why the agent's env cannot be filmed."""
    with _playing(agent) as player:
        next(player.game())


@contextlib.contextmanager
def _playing(agent: Agent) -> Iterator["Player"]:
    from agents.report.watching import Player

    seed = agent.config.seed
    # A user's network may draw noise even in eval mode, and training must not notice.
    with agent._computing(), contextlib.closing(Player(agent, seed, filmed=True)) as player:
        before = agent._generator.get_state()
        try:
            yield player
        finally:
            agent._generator.set_state(before)


@contextlib.contextmanager
def _warning_only(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        warnings.warn(f"{subject} was not written: {error}", RunWarning, stacklevel=1)
