"""How to run, as opposed to what to build: none of this is part of a Case."""

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import INTERNAL_FIELDS, ITEM_FIELDS, RANGES, ROOM_FIELDS, Case, flag_for, require_count
from sharkbench.core.engine_options import normalised
from sharkbench.core.support import DEFAULT_ENGINES
from sharkbench.core.tasks import ALIASES
from sharkbench.errors import RequestError
from sharkbench.machine.resources import MAX_THREADS
from sharkbench.processing.items import listed

if TYPE_CHECKING:
    from sharkbench.catalog import Catalog

MAXIMA = {"threads": MAX_THREADS, "processes": 1000, "iterations": 1_000_000}
MAX_CASES = 256


@dataclass(frozen=True)
class Settings:
    engines: tuple[str, ...] = DEFAULT_ENGINES
    device: int | str | None = None
    threads: int | None = None
    processes: int = 5
    iterations: int | None = None
    rebuild: bool = False
    offline: bool = False
    ignore_tune: bool = False
    timeout: float = 1800
    memory_limit: float | None = None
    catalog: tuple[str, ...] = ()
    iree: str | None = None
    # No option itself: those that were given, even with their default values, and that an Artifact may contradict.
    named: tuple[str, ...] = ()
    # Nor is this. It stands for $SHARKBENCH_TANK on a cluster's workers.
    tank: str | None = None
    # Nor this. A night tests the compiler, so it takes no Artifact from a tank by name, and no other recipe.
    tests_compiler: bool = False

    def __post_init__(self) -> None:
        for name, maximum in MAXIMA.items():
            require_count(name, getattr(self, name), maximum)
        for name in ("timeout", "memory_limit"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, (int, float)) and 0 < value <= 1e6):
                raise RequestError(f"{flag_for(name)} must be a number above 0 and up to a million, not {value!r}.")
        if not self.engines:
            raise RequestError("--engines names no engine. Use, for example, --engines iree,torch,ort.")


def catalog_of(settings: Settings) -> "Catalog":
    """Imported late, since timing an Artifact needs none of it."""
    from sharkbench.catalog import open_catalog

    return open_catalog(settings.catalog)


def parse_options(model: str, options: dict[str, Any], full_size: bool = False) -> tuple[list[Case], Settings]:
    """With what the catalog says of the model. What will be deployed is built at `full_size`."""
    cases, settings = parse_request(model, options)
    cases = [replace(case, full_size=full_size) for case in cases]
    if settings.catalog or not Path(model).expanduser().is_dir():
        cases = list(map(catalog_of(settings).applied, cases))
    return cases, settings


def parse_request(model: str, options: dict[str, Any]) -> tuple[list[Case], Settings]:
    """Options as the command line or Python gives them. Lists of batch sizes and lengths make a sweep."""
    case_names, setting_names = ({each.name for each in fields(cls)} for cls in (Case, Settings))
    internal = {"model", "named", "tank", "tests_compiler", *RANGES, *ROOM_FIELDS, *INTERNAL_FIELDS}
    known = sorted((case_names | setting_names) - internal)
    if unknown := sorted(options.keys() - set(known)):
        hint = get_close_matches(unknown[0], known, 1) or known
        raise RequestError(f"There is no option {unknown[0]}. Use: {', '.join(hint)}.")
    given = {name: value for name, value in options.items() if value is not None}
    if "engines" in given:
        given["engines"] = tuple(dict.fromkeys(_items(given["engines"])))
    if "iree_flags" in given:
        flags = given["iree_flags"]
        given["iree_flags"] = (flags,) if isinstance(flags, str) else tuple(flags)
    if "disabled_rewrites" in given:
        given["disabled_rewrites"] = tuple(sorted(set(map(str, _items(given["disabled_rewrites"])))))
    if "engine_options" in given:
        chosen = given["engine_options"]
        pairs = [f"{name}={value}" for name, value in chosen.items()] if isinstance(chosen, dict) else chosen
        given["engine_options"] = normalised(pairs if isinstance(pairs, (list, tuple, set)) else [pairs])
    if isinstance(given.get("target"), str):
        given["target"] = given["target"].lower()
    for name, timed in RANGES.items():
        if limits := _take_range(timed, given):
            given |= {name: limits, "dynamic": True}
    if "iree" in given:
        given["iree"] = str(given["iree"])
    if "inputs" in given:
        if not isinstance(given["inputs"], (str, os.PathLike)):
            raise RequestError("inputs is the path of an .npz file. Pass tensors as model=(module, inputs).")
        given["inputs"] = os.fspath(given["inputs"])
    for name in given.keys() & {*ITEM_FIELDS, "ip_adapter", "catalog"}:
        if not all(isinstance(each, (str, os.PathLike)) for each in listed(given[name])):
            raise RequestError(f"{name} takes {'strings' if name == 'text' else 'the paths of files'}.")
        values = tuple(map(os.fspath, listed(given[name])))
        given[name] = values[0] if name == "ip_adapter" else values
    if isinstance(given.get("task"), str):
        given["task"] = ALIASES.get(given["task"], given["task"])
    batch_sizes, seq_lens = (_sizes(name, given.pop(name, None)) for name in ("batch_size", "seq_len"))
    if len(batch_sizes) * len(seq_lens) > MAX_CASES:
        raise RequestError(f"This sweep has more than {MAX_CASES} shapes. Shorten --batch-size or --seq-len.")
    shared = {name: value for name, value in given.items() if name in case_names}
    cases = [
        Case(model, batch_size=batch, seq_len=length, **shared)
        for batch, length in itertools.product(batch_sizes, seq_lens)
    ]
    named = tuple(name for name in ("precision", "capture") if name in given)
    return cases, Settings(**{name: value for name, value in given.items() if name in setting_names}, named=named)


def parse_one_shape(command: str, model: str, options: dict[str, Any]) -> tuple[Case, Settings]:
    (case, *others), settings = parse_options(model, options, full_size=command == "compile")
    if others:
        raise RequestError(f"{command} takes one shape. Give one --batch-size and one --seq-len.")
    return case, settings


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [item for part in value for item in _items(part)] if isinstance(value, Iterable) else [value]


def _take_range(name: str, given: dict[str, Any]) -> tuple[int, int] | None:
    """Takes LOW:HIGH out of a list of sizes. Those that are left are timed."""
    items = [str(item) for item in _items(given.get(name, ()))]
    if not (ranges := [item for item in items if ":" in item]):
        return None
    if len(ranges) > 1 or not (match := re.fullmatch(r"(\d{1,18}):(\d{1,18})", ranges[0], re.ASCII)):
        raise RequestError(f"{flag_for(name)} takes one range, such as 1:512. It got {','.join(ranges)!r}.")
    given[name] = [item for item in items if item not in ranges] or None
    return int(match[1]), int(match[2])


def _sizes(name: str, value: Any) -> list[int | None]:
    if value is None:
        return [None]
    texts = [str(item) for item in _items(value)]
    if not texts or not all(text.isdecimal() and len(text) < 19 for text in texts):
        raise RequestError(
            f"{flag_for(name)} takes whole numbers from 1, such as 8 or 1,8,32. It got {','.join(texts)!r}."
        )
    return list(dict.fromkeys(map(int, texts)))
