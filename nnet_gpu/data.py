"""Batches from arrays on the host."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnet_gpu import device, random
from nnet_gpu.autograd import Tensor, to_numpy
from nnet_gpu.device import Array
from nnet_gpu.transfer import Uploader


class DataLoader:
    """Iterates over tuples with a batch of each array, on the current device and in its own dtype.

    With `shuffle`, each pass has a new order, which follows from `nn.seed`. On a GPU, each batch
    travels on a side stream while the work on the batch before it runs.
    """

    def __init__(
        self, *arrays: Any, batch_size: int = 32, shuffle: bool = False, drop_last: bool = False
    ) -> None:
        self.arrays = [to_numpy(x) if isinstance(x, Tensor) else device.to_host(x) for x in arrays]
        lengths = [len(array) if array.ndim else 0 for array in self.arrays]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise ValueError(f"the arrays must have one length, above 0, but have {lengths}.")
        if text := [array.dtype for array in self.arrays if array.dtype.kind not in "biuf"]:
            raise TypeError(f"the arrays must hold numbers, not {text[0]}. Number the classes.")
        if batch_size < 1 or (drop_last and batch_size > lengths[0]):
            raise ValueError(f"batch_size must be from 1 to {lengths[0]}, not {batch_size}.")
        self.count, self.batch_size = lengths[0], min(batch_size, lengths[0])
        self.shuffle, self.drop_last = shuffle, drop_last

    def __len__(self) -> int:
        return (math.floor if self.drop_last else math.ceil)(self.count / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        size = self.batch_size
        order = np.arange(self.count)
        if self.shuffle:
            random.host_generator().shuffle(order)
        picks = (order[i * size : (i + 1) * size] for i in range(len(self)))
        if not device.current().is_gpu:
            yield from (tuple(array[rows] for array in self.arrays) for rows in picks)
            return
        uploader = Uploader([((size, *array.shape[1:]), array.dtype) for array in self.arrays])
        for rows in picks:
            for staged, array in zip(uploader.stage(), self.arrays, strict=True):
                np.take(array, rows, axis=0, out=staged[: len(rows)], mode="clip")
            yield tuple(sent[: len(rows)].copy() for sent in uploader.send())
