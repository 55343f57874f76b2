"""An axis that the user names with `--axis`."""

import re
from dataclasses import dataclass
from typing import Any

from sharkbench.core.options import texts
from sharkbench.errors import RequestError

# Those that have flags of their own.
SYMBOLS = "batch", "length", "height", "width"
FORM = "NAME=LOW:HIGH[@INPUT.AXIS,...]"
MAX_SIZE = 2**24
_PLACE = r"[^\s,]+\.-?\d{1,2}"


@dataclass(frozen=True)
class NamedAxis:
    """`places` holds each input that has it, with the axis' number there. With none, an ONNX file names them."""

    name: str
    limits: tuple[int, int]
    places: tuple[tuple[str, int], ...]

    @classmethod
    def parse(cls, text: str) -> "NamedAxis":
        if not (match := re.fullmatch(rf"([^\W\d]\w*)=(\d{{1,18}}):(\d{{1,18}})(?:@({_PLACE}(?:,{_PLACE})*))?", text)):
            raise RequestError(f"--axis takes {FORM}, such as frames=8:4000@features.2,mask.1. It got {text!r}.")
        name, low, high = match[1], int(match[2]), int(match[3])
        if not 1 <= low < high <= MAX_SIZE:
            raise RequestError(f"--axis {name} must run upwards, within 1:{MAX_SIZE}. It got {low}:{high}.")
        places = (each.rpartition(".") for each in match[4].split(",")) if match[4] else ()
        return cls(name, (low, high), tuple((owner, int(axis)) for owner, _, axis in places))


def parse_axes(name: str, value: Any) -> tuple[str, ...]:
    """In one spelling, so that equal requests have equal ids."""
    value = [f"{key}={rest}" for key, rest in value.items()] if isinstance(value, dict) else value
    return tuple(sorted("".join(text.split()) for text in texts(name, value)))


def named_axes(given: tuple[str, ...]) -> list[NamedAxis]:
    axes = list(map(NamedAxis.parse, given))
    names = [each.name for each in axes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise RequestError(f"--axis names {twice[0]} twice. List all its inputs after one @, with commas.")
    if taken := [name for name in names if name in SYMBOLS]:
        raise RequestError(f"--axis cannot be named {taken[0]}, which has a flag of its own. Choose another name.")
    return axes
