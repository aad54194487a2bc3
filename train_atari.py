"""Train an agent on an Atari game: `python train_atari.py --agent ddqn --env pong`."""

import sys

if __name__ == "__main__":
    try:
        from agents.cli import main, train  # noqa: F401 (it imports all that training needs)
    except KeyboardInterrupt:
        sys.exit(130)
    except ModuleNotFoundError as error:
        if (
            "agents.cli.training" in sys.modules
        ):  # All of ours is there, so the user's code lacks it.
            raise
        sys.exit(
            f"error: this Python lacks {error.name}. Set up an environment, and train from it:\n"
            "python3 -m venv .venv && .venv/bin/pip install -e . && .venv/bin/python train_atari.py"
        )
