"""The process at the other end of an `AtariPool`."""

import contextlib
import json
import os
import signal
import sys

import cv2
import numpy as np

from envs import link
from envs.atari import Game, load_emulator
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


def serve(
    game: str, protocol: dict, seed: list[int], memory: int | str, count: int, envs: list[int]
) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
    cv2.setNumThreads(0)
    rules = AtariProtocol(**protocol)
    records = link.map_records(memory, link.record_of(rules), count)

    def say_busy() -> None:
        os.write(replies, link.BUSY)

    def new_game(i: int) -> Game:
        say_busy()
        return Game(load_emulator(game), rules, generator_for(tuple(seed), i))

    games = {i: new_game(i) for i in envs}
    for i, playing in games.items():
        playing.restart()
        records[i]["frame"] = playing.frame()
    os.write(replies, link.DONE)
    while True:
        order = read_order(1)
        if order == link.GET_STATE:
            link.write_state(replies, {str(i): playing.get_state() for i, playing in games.items()})
            continue
        if order == link.SET_STATE:
            for name, values in link.read_state(read_order).items():
                games[int(name)] = new_game(int(name))
                games[int(name)].set_state(values, say_busy)
        else:
            for i, playing in games.items():
                advance(playing, records[i])
        os.write(replies, link.DONE)


def read_order(most: int) -> bytes:
    if data := os.read(0, most):
        return data
    raise BrokenPipeError


if __name__ == "__main__":
    # A scheduler signals every process of a job, and the trainer's last checkpoint needs this one.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    with contextlib.suppress(BrokenPipeError):  # The trainer has gone.
        serve(**json.loads(sys.argv[1]))
