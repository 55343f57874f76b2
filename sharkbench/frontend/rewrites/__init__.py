"""The `tuned` recipe's rewrites. Each is a function of a graph, in any file here, that returns how often it applied.

core/recipe.py has their order, so that a request can be checked without PyTorch.
"""

import pkgutil
from collections.abc import Callable, Collection
from functools import partial
from importlib import import_module

from sharkbench.core.recipe import REWRITES
from sharkbench.frontend.graph import Graph

_MODULES = [import_module(each.name) for each in pkgutil.iter_modules(__path__, f"{__name__}.")]
BY_NAME = {name: each for module in _MODULES for name, each in vars(module).items() if name in REWRITES}


def rewrite_passes(disabled: Collection[str] = ()) -> dict[str, Callable[[Graph], int | None]]:
    return {name: partial(_apply, name) for name in REWRITES if name not in disabled}


def _apply(name: str, graph: Graph) -> int:
    count = BY_NAME[name](graph)
    graph.tidy()
    return count
