"""An agent class of the user's own, named as FILE.py:CLASS."""

import functools
import os

from agents.agent import Agent
from agents.custom_model import CustomModel, explain


def is_own(name: object) -> bool:
    return ":" in str(name) or str(name).lower().endswith(".py")


def own_agent(name: str) -> type[Agent] | None:
    """None for one of ours."""
    return _load(os.path.abspath(os.path.expanduser(name.strip()))) if is_own(name) else None


@functools.cache
def _load(name: str) -> type[Agent]:
    remedy = "Use --agent my_agent.py:MyAgent."
    try:
        code = CustomModel(name)
    except ValueError as error:
        raise ValueError(str(error).replace("Use --model my_net.py:build.", remedy)) from None
    try:
        found = code._import()
    except LookupError:
        found = None
    except Exception as error:
        raise explain(error) from error
    if not (isinstance(found, type) and issubclass(found, Agent) and hasattr(found, "name")):
        raise ValueError(f"{name} is no subclass of agents.Agent with a name. {remedy}")
    return found
