"""Finds and opens a saved agent."""

import os
from pathlib import Path

from nnet_gpu import state

MODEL_FILE = "model.safetensors"


def read(path: str | os.PathLike[str]) -> tuple[Path, state.State]:
    """The file that `path` means, which may be a run folder, and what it holds."""
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    values = state.load(file, kind="agent")
    kinds = {"agent": str, "env": str | None, "config": dict, "custom_model": dict | None}
    for name, kind in kinds.items():
        if name not in values or not isinstance(values[name], kind):
            raise state.StateError(f"{file} does not say what its {name} is. Use another copy.")
    return file, values
