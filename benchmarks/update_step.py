"""Time one Double DQN update of the Nature network, ours beside PyTorch's.

    python -m benchmarks.update_step --batch 32 256

An update draws a batch from uint8 frames on the device, and makes three forward passes, a Huber
loss, a backward pass, a clip by global norm and an Adam step. Ours is the very one that training
runs. On a GPU both sides use TF32 and launch one graph an update.
"""

import argparse
import json
import warnings

import numpy as np
import torch

import agents
import nnet_gpu as nn
from agents.agent import cores
from benchmarks.pytorch_update import ACTIONS, STORED, pytorch_update
from benchmarks.timing import Contender, median_microseconds
from nnet_gpu import device


def our_update(agent: agents.DQN) -> Contender:
    rng, envs = np.random.default_rng(0), agent.config.num_envs
    never = np.zeros(envs, bool)

    def frames() -> np.ndarray:
        return rng.integers(256, size=(envs, 84, 84), dtype=np.uint8)

    agent._prepare()
    agent.replay.start(frames())
    while len(agent.replay) < STORED:
        actions, rewards = rng.integers(ACTIONS, size=envs), rng.normal(size=envs)
        agent.replay.add(actions, rewards, frames(), terminated=never, truncated=never)
    gpu = agent.device.is_gpu
    return Contender(
        lambda: agent._update(agent.replay.send_ahead()),
        agent.device.xp.cuda.runtime.deviceSynchronize if gpu else lambda: None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[32])
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--peers", nargs="+", choices=["eager", "graph", "compiled"])
    args = parser.parse_args()
    warnings.simplefilter("error", nn.CaptureWarning)  # Never time the fallback by mistake.
    nn.set_device(args.device)
    torch.set_num_threads(args.threads)
    gpu = device.current().is_gpu
    for batch in args.batch:
        agent = agents.DoubleDQN(
            "pong",
            preset="fast",
            batch_size=batch,
            buffer_size=STORED,
            input_scaling="unit",
            learning_rate=1e-4,
            threads=args.threads,
        )
        with agent._computing():
            contenders = {"nnet-gpu": our_update(agent)}
            for peer in args.peers or (["eager", "graph"] if gpu else ["eager"]):
                contenders[f"pytorch {peer}"] = pytorch_update(
                    peer, batch, "cuda" if gpu else "cpu"
                )
            times = median_microseconds(contenders, calls=300 if gpu else 10)
        for name, microseconds in times.items():
            row = {
                "variant": name,
                "device": agent.device.model or f"cpu, {args.threads} threads",
                "batch": batch,
                "us_per_update": round(microseconds, 1),
                "ours_over_this": round(times["nnet-gpu"] / microseconds, 2),
            }
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
