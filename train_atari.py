"""Train an agent on an Atari game: `python train_atari.py --agent ddqn --env pong`."""

import sys

if __name__ == "__main__":
    try:
        from agents.cli import main

        if not {"-h", "--help"} & set(sys.argv):
            import agents.cli.training  # noqa: F401 (it imports all that training needs)
    except KeyboardInterrupt:
        sys.exit(130)
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: this Python lacks {error.name}. Set up an environment, and train from it:\n"
            "python3 -m venv .venv && .venv/bin/pip install -e . && .venv/bin/python train_atari.py"
        )
    sys.exit(main(["train", *sys.argv[1:]]))
