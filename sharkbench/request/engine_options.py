"""Reads `--engine-option ENGINE.KEY=VALUE`."""

from typing import Any

from sharkbench.core.limits import SWITCH
from sharkbench.engines import engine_named, engine_names
from sharkbench.errors import RequestError

SWITCH_WORDS = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}


def parse_engine_options(given: Any) -> tuple[str, ...]:
    """In one spelling and order, so that equal requests have equal ids. Of two values for a key, the later counts."""
    if isinstance(given, dict):
        given = [f"{name}={value}" for name, value in given.items()]
    chosen = {}
    for option in given if isinstance(given, (list, tuple, set)) else [given]:
        name, has_value, value = (part.strip().lower() for part in str(option).partition("="))
        engine, _, key = name.partition(".")
        key = key.replace("-", "_").replace("optimisation", "optimization")
        if not (key and has_value):
            raise RequestError(f"{option!r} is no engine option. Write it as --engine-option ENGINE.KEY=VALUE.")
        if not (known := engine in engine_names() and engine_named(engine).options):
            others = (each for each in engine_names() if engine_named(each).options)
            raise RequestError(f"The engine {engine!r} has no options. These have: {', '.join(others)}.")
        if key not in known:
            raise RequestError(f"The {engine} engine has no option {key!r}. Choose from: {', '.join(known)}.")
        if set(known[key].values) == set(SWITCH):
            value = SWITCH_WORDS.get(value, value)
        if value not in (spellings := {each.lower(): each for each in known[key].values}):
            raise RequestError(f"{engine}.{key} cannot be {value!r}. Choose from: {', '.join(known[key].values)}.")
        chosen[f"{engine}.{key}"] = spellings[value]
    return tuple(f"{name}={value}" for name, value in sorted(chosen.items()))
