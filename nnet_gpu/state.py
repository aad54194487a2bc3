"""State, a nested dict of arrays and JSON values, and the safetensors file that holds one.

An array is stored under the keys that lead to it, joined by "/". The rest of the dict goes, as
JSON, into the file's metadata, beside the kind of state and the version of this format.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from nnet_gpu.device import is_array, to_host
from nnet_gpu.variables import Variable

State = dict[str, Any]

FORMAT_VERSION = 1


class StateError(ValueError):
    """Stored state is damaged, or does not fit what it is loaded into."""


def save(path: str | os.PathLike[str], state: State, kind: str) -> None:
    arrays: dict[str, np.ndarray] = {}

    def without_arrays(nest: State, prefix: str) -> State:
        rest = {}
        for key, value in nest.items():
            name = prefix + key.replace("~", "~0").replace("/", "~1")
            if is_array(value):
                # safetensors writes the wrong values, silently, for an array in any other order.
                arrays[name] = np.asarray(to_host(value), order="C")
            else:
                rest[key] = without_arrays(value, f"{name}/") if isinstance(value, dict) else value
        return rest

    header = {"version": FORMAT_VERSION, "kind": kind, "values": without_arrays(state, "")}
    write_whole(path, safetensors.numpy.save(arrays, {"nnet-gpu": json.dumps(header)}))


def load(path: str | os.PathLike[str], kind: str) -> State:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _header(file.metadata() or {})
            if header["version"] > FORMAT_VERSION:
                raise StateError(
                    f"{path} has format version {header['version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade nnet-gpu."
                )
            if header["kind"] != kind:
                raise StateError(f"{path} holds a saved {header['kind']}, not a saved {kind}.")
            state = header["values"]
            for name in file.keys():  # noqa: SIM118 (not a dict)
                *parents, key = (k.replace("~1", "/").replace("~0", "~") for k in name.split("/"))
                nest = state
                for parent in parents:
                    nest = nest[parent]
                nest[key] = file.get_tensor(name)
            return state
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise StateError(
            f"{path} is damaged, cut short or not a safetensors file ({error}). Use another copy."
        ) from error


def _header(metadata: dict[str, str]) -> State:
    if "nnet-gpu" in metadata:
        return json.loads(metadata["nnet-gpu"])
    # Weights from another program: bare arrays, which load if their names and shapes fit.
    return {"version": FORMAT_VERSION, "kind": "module", "values": {}}


def write_whole(path: str | os.PathLike[str], contents: bytes) -> None:
    """Write a file so that it is never seen half written, making its folder if need be."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def assign(variables: Mapping[str, Variable], values: State, owner: str) -> None:
    """Copy each value into the variable of its name, but only if all of them fit."""
    faults = [f"{name} is missing" for name in variables if name not in values]
    faults += [f"{name} is unexpected" for name in values if name not in variables]
    faults += [
        f"{name} has shape {shape}, not {variable.shape}"
        for name, variable in variables.items()
        if name in values and (shape := np.shape(values[name])) != variable.shape
    ]
    if faults:
        raise StateError(
            f"the state does not fit this {owner}: {'; '.join(faults)}. "
            "Build it just like the one that was saved."
        )
    for name, variable in variables.items():
        variable.assign(values[name])
