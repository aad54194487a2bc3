"""Train an agent on an Atari game: `python train_atari.py --agent ddqn --env pong`."""

import sys

if __name__ == "__main__":
    try:
        from agents.cli import main
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(main(["train", *sys.argv[1:]]))
