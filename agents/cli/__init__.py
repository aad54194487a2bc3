"""The `nnet-gpu` command."""

import signal
import sys
from collections.abc import Sequence

from agents.actor import DivergedError
from agents.cli import train
from agents.cli.flags import BadInput, Parser
from envs.pool import WorkerError

FAILED, BAD_INPUT = 1, 2
BY_SIGNAL = 128


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a run just as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise Terminated


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A console that lacks a character must not end a run.
            stream.reconfigure(errors="replace")
    parser = Parser(prog="nnet-gpu", description="Train reinforcement-learning agents.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    train.add_flags(commands.add_parser("train", help=train.SUMMARY, description=train.SUMMARY))
    usual_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        given = parser.read(sys.argv[1:] if argv is None else argv)
        given.pop("command")(given)
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except (DivergedError, WorkerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt as stop:
        return BY_SIGNAL + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, usual_handler)
    return 0
