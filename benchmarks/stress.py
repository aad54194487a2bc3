"""Kill an Atari run at random moments, resume it each time, and compare it with an unbroken run.

python -m benchmarks.stress --kills 100

Most kills are SIGKILL. Every other one is aimed at a checkpoint that is being written.
"""

import argparse
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "train_atari.py"
SETTINGS = shlex.split(
    "--env breakout --preset laptop --sticky-actions 0.25 --num-envs 2 --workers 1 --threads 1 "
    "--buffer-size 300 --learning-starts 50 --batch-size 8 --target-sync 100 --epsilon-steps 200 "
    "--train-frequency 4 --max-episode-frames 600 --save-freq 30 --eval-episodes 0"
)
FOR_EVER = ["-n", "1e9"]


def start(*flags: object) -> subprocess.Popen[str]:
    command = [sys.executable, str(SCRIPT), *map(str, flags)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(*flags: object) -> None:
    with start(*flags) as trainer:
        output = trainer.communicate()[0]
    if trainer.returncode or "warning" in output:
        raise RuntimeError(output)


def kill(flags: Sequence[object], run: Path, rng: random.Random, aim_at_a_save: bool) -> str:
    """Returns what kind of kill it was."""

    def being_written() -> set[Path]:
        return set(run.glob(f"checkpoint/.*.{trainer.pid}.partial"))

    with start(*flags) as trainer:
        assert trainer.stdout
        output = ""
        while "run folder" not in output and trainer.poll() is None:
            output += trainer.stdout.readline()
        while not (run / "config.json").exists() and trainer.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.6))
        while aim_at_a_save and not being_written() and trainer.poll() is None:
            pass
        time.sleep(rng.choice([0, 0, rng.uniform(0, 0.01)]))
        stop = rng.choice([signal.SIGKILL] * 4 + [signal.SIGTERM])
        trainer.send_signal(stop)
        output += trainer.stdout.read()
    if trainer.returncode not in (-stop, 128 + stop) or "warning" in output:
        raise RuntimeError(output)
    return stop.name + (" with a file half written" if being_written() else "")


def outcome(run: Path) -> tuple[bytes, list[str]]:
    """The model file, and the log without its times."""
    rows = (run / "episodes.csv").read_text().splitlines()
    return (run / "model.safetensors").read_bytes(), [row.rpartition(",")[0] for row in rows]


def stress(folder: Path, kills: int, seed: int = 0) -> tuple[Path, Path, Counter[str]]:
    """Returns the broken run, the unbroken one, and the kinds of kill."""
    broken, unbroken, rng = folder / "broken", folder / "unbroken", random.Random(seed)
    kinds: Counter[str] = Counter()
    for i in range(kills):
        flags = ["--resume", broken] if i else [*SETTINGS, *FOR_EVER, "--run-dir", broken]
        kinds[kill(flags, broken, rng, aim_at_a_save=i % 2 == 1)] += 1
    newest = max(broken.glob("checkpoint/step-*.safetensors"))
    total = int(newest.stem.removeprefix("step-")) + 400
    finish("--resume", broken, "-n", total)
    finish(*SETTINGS, "-n", total, "--save-freq", "1e9", "--run-dir", unbroken)
    return broken, unbroken, kinds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        broken, unbroken, kinds = stress(Path(folder), args.kills, args.seed)
        (model, rows), (unbroken_model, unbroken_rows) = outcome(broken), outcome(unbroken)
    print(*(f"{count} × {kind}" for kind, count in kinds.most_common()), sep="\n")
    print(f"{len(rows) - 1} games, the last at step {rows[-1].partition(',')[0]}")
    print(f"the same model file: {model == unbroken_model}; the same log: {rows == unbroken_rows}")
    sys.exit((model, rows) != (unbroken_model, unbroken_rows))


if __name__ == "__main__":
    main()
