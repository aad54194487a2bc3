"""The engine's CUDA kernels, a .cu file a family.

Beside each is a Python file in which every function has two bodies: plain NumPy, which runs on the
CPU and says what the kernel must compute, and the launch of that kernel.
"""

from nnet_gpu.kernels.launcher import Twins, blocks_for, launch, packed

__all__ = ["Twins", "blocks_for", "launch", "packed"]
