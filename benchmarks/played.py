"""The games of a sweep, kept in benchmarks/results/ so that no run is trained twice."""

import csv
import json
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.jobs import ROOT
from nnet_tools import cli
from nnet_tools.report import runs

RESULTS = ROOT / "benchmarks" / "results"


class Run(NamedTuple):
    config: dict[str, Any]
    evaluation: float
    steps: list[int]
    """At which each game of its training ended."""
    returns: list[float]

    @property
    def game(self) -> str:
        return str(self.config["env"])

    def last_quarter(self, share: float = 1) -> float:
        """The mean return of the games that ended in it, of the run or of its first `share`."""
        end = share * self.config["total_timesteps"]
        games = zip(self.steps, self.returns, strict=True)
        return statistics.fmean(points for step, points in games if 0.75 * end < step <= end)


def played(name: str, flags: str, folder: Path) -> list[Run]:
    """Those kept under `name` for these flags, or else those of a sweep in `folder`."""
    file = RESULTS / f"{name}.json"
    if not file.exists() or json.loads(file.read_bytes())["flags"] != flags:
        kept = {"flags": flags, "runs": [run._asdict() for run in _swept(flags, folder)]}
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(kept, separators=(",", ":")) + "\n", encoding="utf-8")
    return [Run(**run) for run in json.loads(file.read_bytes())["runs"]]


def _swept(flags: str, folder: Path) -> list[Run]:
    if status := cli.main(["sweep", *flags.split(), "--sweep-dir", str(folder)]):
        sys.exit(status)
    with (folder / "scores.csv").open(encoding="utf-8", newline="") as file:
        logs = [runs.read(folder / "runs" / row["run"]) for row in csv.DictReader(file)]
    return [
        Run(log.config, log.summary["eval_return"], log.steps.tolist(), log.returns.tolist())
        for log in logs
    ]
