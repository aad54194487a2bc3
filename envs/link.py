"""What an `AtariPool` and its workers share: records in memory, and a few words down two pipes."""

import json
import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from envs.protocol import AtariProtocol
from envs.vector import step_record

STEP, GET_STATE, SET_STATE = b".", b"?", b"!"
"""The pool's orders."""

DONE, BUSY = b".", b"+"
"""A worker's replies. It says BUSY now and then during long work, so as not to seem hung."""

LENGTH_BYTES = 8


def record_of(protocol: AtariProtocol) -> np.dtype:
    return step_record(protocol.frame_shape, np.uint8)


def new_memory(record: np.dtype, count: int) -> int | str:
    """A file's descriptor, or on Windows a tag. It has no path, so nothing can be left behind."""
    if sys.platform == "win32":
        return f"nnet-gpu-{uuid.uuid4()}"
    if hasattr(os, "memfd_create"):  # Which, unlike /dev/shm, no container makes small.
        descriptor = os.memfd_create("nnet-gpu")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, count * record.itemsize)
    return descriptor


def map_records(memory: Any, record: np.dtype, count: int) -> np.ndarray:
    size = count * record.itemsize
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(-1, size, tagname=memory), record)
    return np.frombuffer(mmap.mmap(memory, size), record)


def write_state(descriptor: int, values: dict[str, Any]) -> None:
    """Its arrays are all of uint8."""
    text = json.dumps(values, default=lambda array: {"hex": array.tobytes().hex()}).encode()
    unsent = memoryview(len(text).to_bytes(LENGTH_BYTES) + text)
    while unsent:
        unsent = unsent[os.write(descriptor, unsent) :]


def read_state(read_some: Callable[[int], bytes]) -> dict[str, Any]:
    def read(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            data += read_some(size - len(data))
        return data

    def with_arrays(nest: dict[str, Any]) -> Any:
        return np.frombuffer(bytes.fromhex(nest["hex"]), np.uint8) if "hex" in nest else nest

    return json.loads(read(int.from_bytes(read(LENGTH_BYTES))), object_hook=with_arrays)
