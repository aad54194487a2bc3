"""Steps a second of Pong under random actions: our worker pool beside the C++ vector envs.

Each plays four frames a step and gives one 84 × 84 frame, on every core.
"""

import argparse
import contextlib
from collections.abc import Callable
from typing import Any

import ale_py
import numpy as np

from agents.machine import cores
from benchmarks.networks import ACTIONS
from benchmarks.timing import OURS, Contender, installed, median_seconds, report
from envs.protocol import AtariProtocol
from envs.task import Task

ALE = "AtariVectorEnv"


def playing(step: Callable[[np.ndarray], Any], envs: int, steps: int = 1) -> Contender:
    rng = np.random.default_rng(0)
    return Contender(lambda: [step(row) for row in rng.integers(ACTIONS, size=(steps, envs))])


def bare_ale(envs: int, steps: int = 1) -> Contender:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = ale_py.AtariVectorEnv(
        "pong", envs, num_threads=min(cores(), envs), stack_num=1, autoreset_mode="SameStep"
    )
    env.reset(seed=0)
    return playing(env.step, envs, steps)


def bare_envpool(envs: int) -> Contender:
    import envpool

    threads = min(cores(), envs)
    env = envpool.make_gymnasium("Pong-v5", num_envs=envs, num_threads=threads, stack_num=1)
    env.reset()
    return playing(env.step, envs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, nargs="+", default=[4, 64])
    for envs in parser.parse_args().envs:
        with contextlib.closing(Task("pong", AtariProtocol()).start(envs, (0,), cores())) as pool:
            pool.receive()
            ours = playing(lambda actions, pool=pool: (pool.send(actions), pool.receive()), envs)  # type: ignore[misc]
            contenders = {OURS: ours, ALE: bare_ale(envs)}
            if installed("envpool"):
                contenders["EnvPool"] = bare_envpool(envs)
            seconds = median_seconds(contenders)
        rates = {name: envs / each for name, each in seconds.items()}
        report(f"Emulators alone, {envs} envs", "steps/s", rates)


if __name__ == "__main__":
    main()
