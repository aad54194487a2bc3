"""Atari emulators in worker processes.

ALE holds the GIL, so threads would not help. The steps' records lie in a file that all processes
map, and one byte down a pipe says "go" or "done". A worker ends when its pipe closes, so it cannot
outlive the trainer, however that dies.
"""

import contextlib
import dataclasses
import json
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, cast

import numpy as np

from envs.protocol import FRAME_SIZE, AtariProtocol
from envs.vector import step_record

RECORD = step_record((FRAME_SIZE, FRAME_SIZE), np.uint8)
SIGNAL = b"."


class WorkerError(RuntimeError):
    """An emulator's process has ended."""


class AtariPool:
    def __init__(
        self, game: str, protocol: AtariProtocol, count: int, seed: tuple[int, ...], workers: int
    ) -> None:
        self._path = _make_shared_file(count * RECORD.itemsize)
        self._workers: list[Worker] = []
        self._finalizer = weakref.finalize(self, _shut_down, self._workers, self._path)
        self.records = map_records(self._path)
        rules = {f.name: getattr(protocol, f.name) for f in dataclasses.fields(AtariProtocol)}
        job = {"game": game, "protocol": rules, "seed": seed, "path": str(self._path)}
        for share in np.array_split(np.arange(count), min(workers, count)):
            self._workers.append(Worker(json.dumps(job | {"envs": share.tolist()})))
        self._starting = True

    def send(self, actions: np.ndarray) -> None:
        self.records["action"] = actions
        for worker in self._workers:
            worker.go()

    def receive(self) -> np.ndarray:
        for worker in self._workers:
            worker.wait()
        if self._starting:  # All have mapped the file, so now even a kill leaves nothing behind.
            self._starting = False
            _remove(self._path)
        return self.records

    def close(self) -> None:
        self._finalizer()


class Worker:
    def __init__(self, job: str) -> None:
        # A new interpreter, rather than multiprocessing's: a fork is unsafe once CUDA has started,
        # and a spawn runs the user's script again unless it has a __main__ guard.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "envs.worker", job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": _import_path(), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the trainer to handle.
        )
        self.orders = cast(IO[bytes], self.process.stdin)
        self.replies = cast(IO[bytes], self.process.stdout)

    def go(self) -> None:
        with contextlib.suppress(OSError):  # If it has ended, `wait` says so.
            self.orders.write(SIGNAL)

    def wait(self) -> None:
        if not self.replies.read(1):
            raise WorkerError(
                f"emulator process {self.process.pid} ended with status {self.process.wait()}. "
                "If it printed no error, it was killed, perhaps for lack of memory."
            )

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.orders.close()
        self.replies.close()


def map_records(path: Path) -> np.ndarray:
    with path.open("r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), RECORD)


def _make_shared_file(size: int) -> Path:
    in_memory = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2 * size
    folder = "/dev/shm" if in_memory else None
    with tempfile.NamedTemporaryFile(prefix="nnet-gpu-", dir=folder, delete=False) as file:
        file.write(bytes(size))
    return Path(file.name)


def _import_path() -> str:
    """The trainer's own, and this package's folder in case the working directory has changed."""
    return os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[1])])


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # Gone already; or on Windows, still mapped.
        path.unlink()


def _shut_down(workers: list[Worker], path: Path) -> None:
    for worker in workers:
        worker.stop()
    _remove(path)
