"""Packages that only some commands need, and what to say when one is not installed."""

import importlib
import shlex
import sys
from types import ModuleType


class MissingExtra(ValueError):
    """Its message ends with the command that installs the extra."""


def missing(extra: str, purpose: str) -> MissingExtra:
    install = f'{shlex.quote(sys.executable)} -m pip install -e ".[{extra}]"'
    return MissingExtra(f"{purpose} needs the {extra} extra. In nnet-gpu's folder, run:\n{install}")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise missing(extra, purpose) from None
