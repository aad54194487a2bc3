"""Random shifts and brightness of a batch of images (DrQ: Kostrikov, Yarats and Fergus, 2021)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agents.config import Need, ReplayConfig, needing
from agents.errors import Setting, UsageError
from agents.settings import setting
from nnet_gpu import Array, Tensor, random
from nnet_gpu.device import module_of
from nnet_gpu.kernels import cpu
from nnet_gpu.kernels.launcher import BLOCK, Twins, blocks_for, launch, packed
from nnet_gpu.switches import Switchable

SOURCE = Path(__file__).with_suffix(".cu")
CPP = SOURCE.with_suffix(".cpp")
PIXELS_A_THREAD = 4


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig(ReplayConfig):
    image_shift: int = setting(
        0, "shift each image of a batch by up to this many pixels; DrQ has 4", least=0
    )
    shift_until: int = setting(0, "the step at which shifts end; 0 for never", least=0)
    intensity_noise: float = setting(
        0.0, "deviation of a random factor on each image; DrQ has 0.05", least=0, most=0.5
    )

    def idle(self) -> dict[str, Need]:
        shifts = ("an ", Setting("image_shift"), " above 0")
        return super().idle() | needing(shifts, not self.image_shift, "shift_until")

    def shift_at(self, step: int) -> int:
        return 0 if 0 < self.shift_until <= step else self.image_shift


class Augmentation(Switchable):
    """It gets images that are scaled already, so a background is subtracted before the shift."""

    def __init__(self, config: ReplayConfig, shape: tuple[int, ...]) -> None:
        self.most, self.noise = 0, 0.0
        if isinstance(config, AugmentationConfig):
            self.most, self.noise = config.image_shift, config.intensity_noise
        if (self.most or self.noise) and len(shape) != 3:
            raise UsageError(
                f"only an image can be augmented, and observations have shape {shape}. Use ",
                Setting("image_shift", 0),
                " and ",
                Setting("intensity_noise", 0),
                ".",
            )
        if self.most and self.most >= min(shape[:2]):
            raise UsageError(
                f"a shift of {self.most:,} pixels leaves nothing of an image of "
                f"{shape[0]}×{shape[1]}. Lower ",
                Setting("image_shift"),
                ".",
            )

    def __call__(self, *batches: Tensor) -> tuple[Tensor, ...]:
        """Each is (count, height, width, channels). Every image gets a draw of its own."""
        if not (self.most or self.noise):
            return batches
        bits = random.default_generator().bits(2 * sum(map(len, batches))).reshape(-1, 2)
        results = []
        for images in batches:
            own, bits = bits[: len(images)], bits[len(images) :]
            results.append(Tensor.wrap(augment(images.data, own, self.most, self.noise)))
        return tuple(results)


@Twins
def augment(images: Array, bits: Array, most: int, noise: float) -> Array:
    """Shift each by up to `most` pixels, repeating its edge, and multiply it by 1 + noise · z.

    `bits` is (count, 2). The halves of an image's first number choose the shifts. Those of its
    second make z, which is normal, by Box and Muller's transform, and is clipped to ±2.
    """
    halves = np.stack([bits >> 32, bits & 0xFFFFFFFF], axis=-1)
    starts = (halves[:, 0] % (2 * most + 1)).tolist()
    first, second = (halves[:, 1].T & 0xFFFFFF).astype(np.float32) / 2**24
    z = np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * second)
    padded = np.pad(images, [(0, 0), (most, most), (most, most), (0, 0)], mode="edge")
    result, (height, width) = np.empty_like(images), images.shape[1:3]
    for i, ((top, left), factor) in enumerate(zip(starts, 1 + noise * z.clip(-2, 2), strict=True)):
        result[i] = padded[i, top : top + height, left : left + width] * factor
    return result


@augment.on_gpu
def _(images: Array, bits: Array, most: int, noise: float) -> Array:
    count, height, width, channels = images.shape
    result = module_of(images).empty(images.shape, np.float32)
    blocks = count * blocks_for(height * width, BLOCK * PIXELS_A_THREAD)
    args = (packed(images, np.float32), packed(bits), np.int32(most), np.float32(noise), result)
    sizes = {"HEIGHT": height, "WIDTH": width, "CHANNELS": channels}
    launch(SOURCE, "augment", blocks, args, EACH=PIXELS_A_THREAD, **sizes)
    return result


@augment.compiled
def _(images: Array, bits: Array, most: int, noise: float) -> Array:
    count, height, width, channels = images.shape
    cpu.expect("the random bits", bits, (count, 2))
    result = cpu.empty(images.shape, np.float32)
    inputs = (cpu.packed(images, np.float32), cpu.packed(bits), np.int64(most), np.float32(noise))
    sizes = {"HEIGHT": height, "WIDTH": width, "CHANNELS": channels}
    cpu.launch(CPP, "augment", count, inputs, (result,), **sizes)
    return result
