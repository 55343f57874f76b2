"""An option is declared once, on its field of Case or Settings. Flags, help, checks and cache keys follow from that."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from sharkbench.errors import RequestError


@dataclass(frozen=True)
class Option:
    """`given_as` is its type on the command line, and `parse` takes what a user gave to the field's value.

    `stage` is the first whose cache key it enters: load, lower, compile or run; or source, if it names files, whose
    hashes stand in for it. `tags` name the groups that it belongs to, and `label` names it in a Case's shape.
    """

    help: str = ""
    metavar: str | None = None
    given_as: Any = str
    flag: str | None = None
    stage: str = "load"
    tags: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    maximum: int | None = None
    label: str | None = None
    parse: Callable[[str, Any], Any] = lambda name, value: value


def option(default: Any, help: str = "", metavar: str | None = None, **facts: Any) -> Any:
    """Without `help` it is an internal field, which no user sets."""
    if choices := facts.get("choices"):
        metavar, help = "|".join(choices), f"{help} [default: {default}]"
    given_as = {bool: bool, tuple: list[str]}.get(type(default), int if "maximum" in facts else str)
    return field(default=default, metadata={"option": Option(help, metavar, **{"given_as": given_as, **facts})})


def options_in(cls: Any) -> dict[str, Option]:
    return {each.name: each.metadata["option"] for each in fields(cls) if each.metadata}


def require_count(name: str, value: object, maximum: int) -> None:
    if value is not None and (type(value) is not int or not 1 <= value <= maximum):
        raise RequestError(f"{plain_flag(name)} must be a whole number from 1 to {maximum}, not {value!r}.")


def require_limits(request: Any) -> None:
    for name, own in options_in(request).items():
        value = getattr(request, name)
        if own.choices and value not in own.choices:
            raise RequestError(f"{plain_flag(name)} {value} is not supported. Use {' or '.join(own.choices)}.")
        if own.maximum:
            require_count(name, value, own.maximum)


def plain_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def words_in(value: Any) -> list[Any]:
    """Of lists, and of texts with commas or spaces."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [word for part in value for word in words_in(part)] if isinstance(value, Iterable) else [value]


def texts(name: str, value: Any) -> tuple[str, ...]:
    given: Any = value if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(each, (str, os.PathLike)) for each in given):
        kind = "strings" if name in ("text", "iree_flags", "axes") else "the paths of files"
        raise RequestError(f"{name} takes {kind}.")
    return tuple(map(os.fspath, given))
