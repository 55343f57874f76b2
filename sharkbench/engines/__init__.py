"""The engines. They are found by entry point, in the group `sharkbench.engines`."""

from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from sharkbench.errors import RequestError

if TYPE_CHECKING:
    from sharkbench.engines.base import Engine


def engine_names() -> list[str]:
    return sorted(entry_points(group="sharkbench.engines").names)


def engine_named(name: str) -> "Engine":
    for entry_point in entry_points(group="sharkbench.engines", name=name):
        return entry_point.load()()
    raise RequestError(f"There is no engine {name!r}. Choose from: {', '.join(engine_names())}.")
