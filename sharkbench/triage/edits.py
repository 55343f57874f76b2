"""The ways to make a program smaller."""

from dataclasses import dataclass
from typing import Literal

# Dropping `ops` makes outputs of what they read, and dropping `loose ops` does so only where nothing else reads it.
# Dropping the `others` keeps only the chosen ops, and dropping the `other outputs` only the chosen outputs.
Action = Literal[
    "symbols", "outputs", "ops", "loose ops", "bypass", "others", "other outputs", "inline", "locations", "none"
]
# How many items each action can apply to, and how many "tensor ops" there are.
Counts = dict[str, int]


@dataclass(frozen=True)
class Edit:
    """An action on the items from `start` up to `stop`."""

    action: Action
    start: int = 0
    stop: int = 0
