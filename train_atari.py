"""Train an agent on an Atari game: `python train_atari.py --agent ddqn --env pong`."""

import sys

from agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
