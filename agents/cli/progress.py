"""Shows how a run is going: a live bar on a terminal, and plain lines anywhere else."""

import collections
import datetime
import os
import statistics
import sys
import time

from rich.progress import BarColumn, Progress, TextColumn

from agents.agent import Agent
from agents.dqn import DQN
from agents.training.callbacks import Callback, Episode

RECENT_GAMES = 20
SECONDS_BETWEEN_LINES = 10.0
SECONDS_BETWEEN_REDRAWS = 0.25
SECONDS_OF_RATE = 20.0


def say(line: str) -> None:
    """Print, but never at the cost of the run: the other end of a pipe may have gone."""
    try:
        print(line, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class ProgressReport(Callback):
    def __init__(self, agent: DQN) -> None:
        self.agent, self.total = agent, agent.config.total_timesteps
        self.scores: collections.deque[float] = collections.deque(maxlen=RECENT_GAMES)
        self.marks: collections.deque[tuple[float, int]] = collections.deque()
        self.bar = None
        if sys.stdout.isatty():
            columns = BarColumn(bar_width=None), TextColumn("{task.description}", markup=False)
            self.bar = Progress(*columns, auto_refresh=False, expand=True)
            self.task = self.bar.add_task("", total=self.total)

    def on_start(self, agent: Agent) -> None:
        self.marks.append((time.perf_counter(), agent.steps))
        if self.bar:
            self.bar.start()

    def on_episode(self, agent: Agent, episode: Episode) -> None:
        self.scores.append(episode.score)

    def on_step(self, agent: Agent) -> None:
        wait = SECONDS_BETWEEN_REDRAWS if self.bar else SECONDS_BETWEEN_LINES
        if time.perf_counter() - self.marks[-1][0] >= wait:
            self._show()

    def on_end(self, agent: Agent) -> None:
        if agent.steps > self.marks[-1][1]:
            self._show()
        if self.bar:
            self.bar.stop()

    def _show(self) -> None:
        now, steps = time.perf_counter(), self.agent.steps
        while len(self.marks) > 1 and now - self.marks[0][0] > SECONDS_OF_RATE:
            self.marks.popleft()
        then, steps_then = self.marks[0]
        self.marks.append((now, steps))
        rate = (steps - steps_then) / (now - then)
        left = datetime.timedelta(seconds=round(max(self.total - steps, 0) / rate))
        mean = f"{statistics.fmean(self.scores):.1f}" if self.scores else "-"
        line = (
            f"step {steps:,}  {rate:,.0f} steps/s  mean return {mean}  "
            f"epsilon {self.agent.epsilon:.3f}  {left} left"
        )
        if self.bar:
            self.bar.update(self.task, completed=steps, description=line, refresh=True)
        else:
            say(f"{min(steps / self.total, 1):4.0%}  {line}")
