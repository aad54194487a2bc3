"""The process at the other end of an `AtariPool`."""

import contextlib
import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np

from envs.atari import Game, load_emulator
from envs.pool import SIGNAL, map_records
from envs.protocol import AtariProtocol
from envs.vector import IDLE, generator_for


def advance(game: Game, record: np.void) -> None:
    record["restarted"] = False
    if record["action"] == IDLE:
        return
    record["reward"], record["terminated"], record["truncated"] = game.step(record["action"])
    if game.over:
        record["restarted"], record["score"], record["length"] = True, game.score, game.steps
        record["last_frame"] = game.frame()
        game.restart()
    record["frame"] = game.frame()


def serve(game: str, protocol: dict, seed: list[int], path: str, envs: list[int]) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
    cv2.setNumThreads(0)
    records = map_records(Path(path))
    rules = AtariProtocol(**protocol)
    games = {i: Game(load_emulator(game), rules, generator_for(tuple(seed), i)) for i in envs}
    for i, playing in games.items():
        playing.restart()
        records[i]["frame"] = playing.frame()
    with contextlib.suppress(BrokenPipeError):
        while os.write(replies, SIGNAL) and os.read(0, 1):
            for i, playing in games.items():
                advance(playing, records[i])
    Path(path).unlink(missing_ok=True)  # In case the trainer was killed before it could.


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
