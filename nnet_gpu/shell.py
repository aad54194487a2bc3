"""The commands that our messages give, written so that this system's shell takes them."""

import shlex
import subprocess
import sys


def join(*words: object) -> str:
    """Windows has no single quotes, which a Unix shell would get around any backslash."""
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return quote([str(word) for word in words])


def pip(arguments: str) -> str:
    """For the very Python that is running."""
    return f"{join(sys.executable)} -m pip {arguments}"
