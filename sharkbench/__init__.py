"""Compile a model ahead of time with IREE, prove it right, and benchmark it.

The names listed here are the public interface. Everything in the subpackages may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sharkbench.api import compile, compile_and_bench, evaluate
    from sharkbench.core.result import Result
    from sharkbench.deployment import load
    from sharkbench.errors import CacheFull, RequestError, SharkbenchError, StageError

__all__ = [
    "CacheFull",
    "RequestError",
    "Result",
    "SharkbenchError",
    "StageError",
    "compile",
    "compile_and_bench",
    "evaluate",
    "load",
]

# Imported on first use, so that `load` works where only numpy and IREE's runtime are installed.
_HOMES = {
    "CacheFull": "errors",
    "RequestError": "errors",
    "Result": "core.result",
    "SharkbenchError": "errors",
    "StageError": "errors",
    "compile": "api",
    "compile_and_bench": "api",
    "evaluate": "api",
    "load": "deployment",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sharkbench' has no attribute {name!r}")
    try:
        return getattr(import_module(f"sharkbench.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        from sharkbench.errors import missing_package

        raise missing_package(str(error.name), f"sharkbench.{name}") from error
