"""Atari emulators in worker processes.

ALE holds the GIL, so threads would not help. The steps' records lie in memory that all processes
map, and one byte down a pipe says "go" or "done". A worker ends when its pipe closes, so it cannot
outlive the trainer, however that dies.
"""

import contextlib
import json
import os
import select
import subprocess
import sys
import weakref
from pathlib import Path
from typing import IO, Any, cast

import ale_py
import numpy as np

from envs import link
from envs.protocol import AtariProtocol, rules_of
from envs.vector import NotRepeatable

PATIENCE = 30
"""Seconds of silence after which a worker counts as hung. A step takes about a millisecond."""

PATIENCE_AT_START = 600
"""A cluster's shared disk can make imports very slow."""


class WorkerError(RuntimeError):
    """An emulator's process has ended, or hangs."""


class AtariPool:
    def __init__(
        self, game: str, protocol: AtariProtocol, count: int, seed: tuple[int, ...], workers: int
    ) -> None:
        self._workers: list[Worker] = []
        self._finalizer = weakref.finalize(self, _stop, self._workers)
        rules, record = rules_of(protocol), link.record_of(protocol)
        memory = link.new_memory(record, count)
        job = {"game": game, "protocol": rules, "seed": seed, "memory": memory, "count": count}
        try:
            self.records = link.map_records(memory, record, count)
            for share in np.array_split(np.arange(count), min(workers, count)):
                self._workers.append(Worker(job | {"envs": share.tolist()}))
        finally:
            if isinstance(memory, int):
                os.close(memory)

    def send(self, actions: np.ndarray) -> None:
        self.records["action"] = actions
        for worker in self._workers:
            worker.order(link.STEP)

    def receive(self) -> np.ndarray:
        for worker in self._workers:
            worker.wait()
        return self.records

    def get_state(self) -> dict[str, Any]:
        games: dict[str, Any] = {}
        for worker in self._workers:
            worker.order(link.GET_STATE)
            games |= link.read_state(worker.read)
        return {"ale": ale_py.__version__, "games": games}

    def set_state(self, values: dict[str, Any]) -> None:
        if values["ale"] != ale_py.__version__:
            raise NotRepeatable(f"ale-py {ale_py.__version__} cannot read {values['ale']}'s games")
        for worker in self._workers:
            worker.order(link.SET_STATE, {str(i): values["games"][str(i)] for i in worker.envs})
        self.receive()

    def close(self) -> None:
        self._finalizer()


class Worker:
    def __init__(self, job: dict[str, Any]) -> None:
        self.envs, self.patience = job["envs"], PATIENCE_AT_START
        # A new interpreter, rather than multiprocessing's: a fork is unsafe once CUDA has started,
        # and a spawn runs the user's script again unless it has a __main__ guard.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "envs.worker", json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=[job["memory"]] if isinstance(job["memory"], int) else [],
            env=os.environ | {"PYTHONPATH": _import_path(), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the trainer to handle.
        )
        self.orders = cast(IO[bytes], self.process.stdin)
        self.replies = cast(IO[bytes], self.process.stdout)
        self.poll = select.poll() if hasattr(select, "poll") else None  # Windows has none.
        if self.poll:
            self.poll.register(self.replies, select.POLLIN)  # type: ignore[attr-defined, unused-ignore]

    def order(self, word: bytes, values: dict[str, Any] | None = None) -> None:
        with contextlib.suppress(OSError):  # If it has ended, `read` says so.
            self.orders.write(word)
            if values:
                link.write_state(self.orders.fileno(), values)

    def wait(self) -> None:
        while self.read(1) == link.BUSY:
            pass
        self.patience = PATIENCE

    def read(self, most: int) -> bytes:
        # A second at a time, so that the hours for which a job is suspended count as one.
        if self.poll and not any(self.poll.poll(1000) for _ in range(self.patience)):
            raise WorkerError(
                f"emulator process {self.process.pid} hangs: it has not answered for "
                f"{self.patience} seconds."
            )
        if data := self.replies.read(most):
            return data
        raise WorkerError(
            f"emulator process {self.process.pid} ended with status {self.process.wait()}. "
            "If it printed no error, it was killed, perhaps for lack of memory."
        )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.orders.close()
        self.replies.close()


def _import_path() -> str:
    """The trainer's own, and this package's folder in case the working directory has changed."""
    return os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[1])])


def _stop(workers: list[Worker]) -> None:
    for worker in workers:
        worker.stop()
