"""The table of ops. Each is a function of the node's inputs in order, and of its attributes by name.

Where a later opset made an attribute an input, one parameter serves both. A function that has the parameter `outputs`
is told for each of the node's outputs whether it is there. It may give NotImplemented, and the schema's body then runs.
"""

import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeVar, get_args, get_type_hints

from torch import Tensor

from sharkbench.translation.values import Untranslatable, as_tensor

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
F = TypeVar("F", bound=Callable[..., Any])
# By domain and name, and then by the first opset that each serves.
_OPS: dict[tuple[str, str], dict[int, Callable[..., Any]]] = defaultdict(dict)


def op(*names: str, domain: str = "", since: int = 1) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            if _OPS[domain, name].setdefault(since, function) is not function:
                raise ValueError(f"{name} is translated twice for opset {since}. Remove one.")
        return function

    return register


def function_for(domain: str, name: str, opset: int) -> Callable[..., Any] | None:
    _import_ops()
    versions = _OPS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def translated_ops() -> list[tuple[str, str]]:
    _import_ops()
    return sorted(_OPS)


def call(function: Callable[..., Any], inputs: Sequence[Any], attributes: dict[str, Any], outputs: list[bool]) -> Any:
    """An input or an attribute that the function does not know is refused, since it could change the result."""
    parameters, forms = _parameters(function)
    passes_on = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if unknown := [name for name in attributes if name not in parameters and not passes_on]:
        raise Untranslatable(f"has the attribute {unknown[0]}, which is not translated")
    places = [each for each in parameters.values() if each.kind <= each.VAR_POSITIONAL]
    absent = (each.name for each in places if each.default is each.empty and each.kind is not each.VAR_POSITIONAL)
    given, rest = dict.fromkeys(absent) | attributes, []
    for place, value in enumerate(inputs):
        parameter = places[min(place, len(places) - 1)]
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest.append(forms[parameter.name](value))
        elif value is not None and place >= len(places):
            raise Untranslatable(f"has an input {place + 1}, which is not translated")
        elif value is not None:
            given[parameter.name] = forms[parameter.name](value)
    given |= {"outputs": outputs} if "outputs" in parameters else {}
    first = [given.pop(each.name, each.default) for each in places[:-1] if rest]
    return function(*first, *rest, **given)


@cache
def _parameters(function: Callable[..., Any]) -> tuple[Any, dict[str, Callable[[Any], Any]]]:
    def form(hint: Any) -> Callable[[Any], Any]:
        for each in (hint, *get_args(hint)[:1]):
            if each is Tensor or hasattr(each, "__metadata__"):
                return as_tensor if each is Tensor else each.__metadata__[0]
        return lambda value: value

    parameters, hints = inspect.signature(function).parameters, get_type_hints(function, include_extras=True)
    return parameters, {name: form(hints.get(name)) for name in parameters}


@cache
def _import_ops() -> None:
    package = import_module(f"{__package__}.ops")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
