"""The engines, each the object ENGINE of one file. Other packages add theirs to the entry point group of this name."""

from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from sharkbench.errors import RequestError

if TYPE_CHECKING:
    from sharkbench.engines.base import Engine

# With the file of each.
OWN_ENGINES = {
    "iree": "iree",
    "torch": "pytorch",
    "ort": "ort",
    "torch-compile": "torch_compile",
    "torchscript": "torchscript",
    "tensorrt": "tensorrt",
    "openvino": "openvino",
}
DEFAULT_ENGINES = ("iree", "torch", "ort")


def engine_names() -> list[str]:
    return [*OWN_ENGINES, *sorted(entry_points(group=__name__).names - OWN_ENGINES.keys())]


def engine_named(name: str) -> "Engine":
    if name in OWN_ENGINES:
        return import_module(f"{__name__}.{OWN_ENGINES[name]}").ENGINE
    for entry_point in entry_points(group=__name__, name=name):
        return entry_point.load()
    raise RequestError(f"There is no engine {name!r}. Choose from: {', '.join(engine_names())}.")
