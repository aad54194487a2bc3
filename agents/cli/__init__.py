"""The `nnet-gpu` command."""

import importlib
import signal
import sys
from collections.abc import Sequence

from agents.actor import DivergedError
from agents.cli.flags import BadInput, Parser
from envs.pool import WorkerError

FAILED, BAD_INPUT = 1, 2
BY_SIGNAL = 128

COMMANDS = {
    "train": "train an agent, and write a run folder",
    "play": "watch an agent, or film it",
    "evaluate": "score an agent on whole games",
    "plot": "draw curves, scores, or the inside of a network",
    "report": "put all of that on one HTML page",
    "export": "write an agent's network as ONNX",
    "import-sb3": "make a model of a Stable-Baselines3 DQN",
    "doctor": "check that this machine is ready to train",
}
"""Each is a module here, with a SUMMARY and `add_flags`. Only the one called is imported."""


class Stopped(KeyboardInterrupt):
    """A signal that stops a run just as Ctrl-C does. Its argument is the signal's number."""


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
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A console that lacks a character must not end a run.
            stream.reconfigure(errors="replace")
    words = sys.argv[1:] if argv is None else argv
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _stop)
    try:
        given = _parser(words).read(words)
        given.pop("command")(given)
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except (DivergedError, WorkerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt as stop:
        return BY_SIGNAL + (stop.args[0] if isinstance(stop, Stopped) else signal.SIGINT)
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
    return 0
