"""Why an agent chooses as it does: what it expects to follow, in parts that add up to Q."""

from agents.explain.explanation import Explanation
from agents.explain.features import Features
from agents.explain.timeline import Timeline

__all__ = ["Explanation", "Features", "Timeline"]
