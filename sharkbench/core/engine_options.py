"""Reads `--engine-option ENGINE.KEY=VALUE`."""

from collections.abc import Iterable

from sharkbench.core.support import ENGINE_OPTIONS, SWITCH
from sharkbench.errors import RequestError

SWITCH_WORDS = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}


def normalised(options: Iterable[str]) -> tuple[str, ...]:
    """In one spelling and order, so that equal requests have equal ids. Of two values for a key, the later counts."""
    chosen = {}
    for option in options:
        name, has_value, value = (part.strip().lower() for part in str(option).partition("="))
        engine, _, key = name.partition(".")
        key = key.replace("-", "_").replace("optimisation", "optimization")
        if not (key and has_value):
            raise RequestError(f"{option!r} is no engine option. Write it as --engine-option ENGINE.KEY=VALUE.")
        if engine not in ENGINE_OPTIONS:
            raise RequestError(f"The engine {engine!r} has no options. These have: {', '.join(ENGINE_OPTIONS)}.")
        if key not in (known := ENGINE_OPTIONS[engine]):
            raise RequestError(f"The {engine} engine has no option {key!r}. Choose from: {', '.join(known)}.")
        if set(known[key].values) == set(SWITCH):
            value = SWITCH_WORDS.get(value, value)
        if value not in known[key].values:
            raise RequestError(f"{engine}.{key} cannot be {value!r}. Choose from: {', '.join(known[key].values)}.")
        chosen[f"{engine}.{key}"] = value
    return tuple(f"{name}={value}" for name, value in sorted(chosen.items()))


def options_of(engine: str, options: Iterable[str]) -> dict[str, str]:
    """Those that were given for one engine."""
    pairs = (option.removeprefix(f"{engine}.").split("=") for option in options if option.startswith(f"{engine}."))
    return dict(pairs)
