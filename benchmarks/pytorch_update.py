"""The peer: one Double DQN update of the Nature network in PyTorch, with its best settings."""

import copy

import torch
from torch import nn

from benchmarks.timing import Contender

ACTIONS, STORED = 6, 20_000


def pytorch_update(variant: str, batch: int, device: str) -> Contender:
    """`variant` is eager, graph (a CUDA graph) or compiled (torch.compile inside a CUDA graph)."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    online = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU()),
        *(nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(3136, 512), nn.ReLU()),
        nn.Linear(512, ACTIONS),
    )
    online.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    target = copy.deepcopy(online).requires_grad_(False)
    adam = torch.optim.Adam(online.parameters(), 1e-4, fused=True, capturable=variant != "eager")
    frames = torch.randint(256, (STORED, 84, 84), dtype=torch.uint8, device=device)
    actions = torch.randint(ACTIONS, (STORED,), device=device)
    rewards = torch.randn(STORED, device=device)
    window = torch.arange(5, device=device)

    def loss_of(index: torch.Tensor) -> torch.Tensor:
        five = frames[index[:, None] + window]
        both = torch.cat([five[:, :4], five[:, 1:]]).contiguous(memory_format=torch.channels_last)
        now, later = (both.float() / 255).split(batch)
        q = online(now).gather(1, actions[index, None])[:, 0]
        with torch.no_grad():
            future = target(later).gather(1, online(later).argmax(1, keepdim=True))[:, 0]
        return nn.functional.smooth_l1_loss(q, rewards[index] + 0.99 * future)

    loss = torch.compile(loss_of, dynamic=False) if variant == "compiled" else loss_of

    def update() -> None:
        adam.zero_grad()
        loss(torch.randint(STORED - 5, (batch,), device=device)).backward()
        nn.utils.clip_grad_norm_(online.parameters(), 10.0)
        adam.step()

    if variant == "eager":
        return Contender(update, torch.cuda.synchronize if device == "cuda" else lambda: None)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            update()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        update()
    return Contender(graph.replay, torch.cuda.synchronize, memory=update)
