"""The engines, each the object ENGINE of one file. Other packages add theirs to the entry point group of this name."""

from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from sharkbench.errors import RequestError, summarise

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
    "tensorflow": "tensorflow",
    "llama-cpp": "llama_cpp",
    "ort-genai": "ort_genai",
}
DEFAULT_ENGINES = ("iree", "torch", "ort")


def engine_names() -> list[str]:
    return [*OWN_ENGINES, *sorted(entry_points(group=__name__).names - OWN_ENGINES.keys())]


def engine_named(name: str) -> "Engine":
    if name in OWN_ENGINES:
        return import_module(f"{__name__}.{OWN_ENGINES[name]}").ENGINE
    for entry_point in entry_points(group=__name__, name=name):
        return _loaded(entry_point)
    raise RequestError(f"There is no engine {name!r}. Choose from: {', '.join(engine_names())}.")


def _loaded(entry_point: EntryPoint) -> "Engine":
    from sharkbench.engines.base import Engine

    subject, advice = f"The engine {entry_point.name} ({entry_point.value})", "Mend or uninstall its package."
    try:
        engine = entry_point.load()
    except Exception as error:
        raise RequestError(f"{subject} cannot be imported. {summarise(error)}\n{advice}") from error
    if not isinstance(engine, Engine):
        raise RequestError(f"{subject} is no instance of {Engine.__module__}.Engine. {advice}")
    return engine
