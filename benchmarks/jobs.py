"""Commands that each run in a process of their own, so that one that hangs costs only its limit."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).parents[1]


class Job(NamedTuple):
    command: str
    """What follows `python -m`."""
    seconds: float

    def run(self) -> tuple[bool, list[dict[str, Any]]]:
        """Whether it ended well, and the rows that it reported, even if it was cut short."""
        print(f"python -m {self.command}", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
            command = [sys.executable, "-m", *self.command.split()]
            process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
            try:
                fault = f"ended with status {process.wait(self.seconds)}"
            except subprocess.TimeoutExpired:
                fault = f"was stopped after {self.seconds:g} s"
            finally:
                _stop(process)
            output.seek(0)
            lines = output.read().splitlines()
        rows = [json.loads(line) for line in lines if line.startswith(('{"work"', '{"skipped"'))]
        if process.returncode:
            rows.append({"skipped": f"`{self.command}` {fault}"})
        for line in [*lines[-40:], fault] if process.returncode else lines[-1:]:
            print(f"    {line}")
        print(f"    {time.monotonic() - start:.0f} s", flush=True)
        return not process.returncode, rows


def _stop(process: subprocess.Popen) -> None:
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for each in [*parent.children(recursive=True), parent]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
