"""The `nnet-gpu` command."""

import errno
import importlib
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from agents.cli.flags import BadInput, Parser
from agents.errors import DivergedError, RunWarning
from agents.training.signals import SAVES, Stopped, handling, stop_signals

FAILED, BAD_INPUT = 1, 2
BY_SIGNAL = 128

REMEDIES = dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], "Make room on that disk.")
REMEDIES[errno.EROFS] = "Make that disk writable, or use another."

COMMANDS = {
    "train": "train an agent, and write a run folder",
    "sweep": "train every combination of agents, games and seeds, here or on a cluster",
    "play": "watch an agent, or film it",
    "evaluate": "score an agent on whole games",
    "plot": "draw curves, scores, or the inside of a network",
    "report": "put all of that on one HTML page",
    "explain": "show what an agent expects of an action",
    "export": "write an agent's network as ONNX",
    "import-sb3": "make a model of a Stable-Baselines3 DQN",
    "doctor": "check that this machine is ready to train",
}
"""Each is a module here, with a SUMMARY and `add_flags`. Only the one called is imported."""


def _stop(number: int, frame: object) -> None:
    raise Stopped(number)


def _parser(words: Sequence[str]) -> Parser:
    parser = Parser(prog="nnet-gpu", description="Train reinforcement-learning agents.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, line in COMMANDS.items():
        command = commands.add_parser(name, help=line)
        if name in words[:1]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.description = module.SUMMARY
            module.add_flags(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    def command() -> None:
        words = sys.argv[1:] if argv is None else argv
        given = _parser(words).read(words)
        given.pop("command")(given)

    return status_of(command)


def status_of(command: Callable[[], None]) -> int:
    """Call it, and turn its errors and signals into a message and an exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A console that lacks a character must not end a run.
            stream.reconfigure(errors="replace")
    # Until a run holds the signals back, there is nothing to save.
    with (
        handling(stop_signals(), _stop),
        handling(SAVES, signal.SIG_IGN),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = _show_warning
        warnings.simplefilter("always", RunWarning)
        try:
            command()
        except KeyboardInterrupt as stop:
            return BY_SIGNAL + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT)
        except Exception as error:
            if (explanation := _explain(error)) is None:
                raise
            print(f"error: {explanation}", file=sys.stderr)
            return BAD_INPUT if isinstance(error, BadInput) else FAILED
    return 0


def _explain(error: Exception) -> str | None:
    """For what is no fault in anyone's code, and so needs no traceback."""
    if isinstance(error, OSError) and error.errno in REMEDIES:
        file = f" {error.filename}" if error.filename else ""
        return f"cannot write{file}: {error.strerror}. {REMEDIES[error.errno]}"
    if isinstance(error, BadInput | DivergedError | OSError):
        return str(error)
    from envs.pool import WorkerError  # Only now: the emulators take long to import.

    if isinstance(error, WorkerError):
        return str(error)
    # CuPy's pool raises a MemoryError, but CUDA itself only says so in words.
    if isinstance(error, MemoryError) or "out of memory" in str(error):
        return (
            f"out of memory ({str(error).rstrip('.') or 'on the host'}). Free some, or lower "
            "--batch-size, --num-envs or --buffer-size. On a GPU, try --replay-on host."
        )
    return None


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)
