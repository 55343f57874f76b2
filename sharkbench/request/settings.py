"""How to run, as opposed to what to build: none of this is part of a Case."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sharkbench.core.case import (
    OPTIONS,
    RANGES,
    Case,
    flag_for,
)
from sharkbench.core.options import option, options_in, require_count, require_limits, texts, words_in
from sharkbench.engines import DEFAULT_ENGINES, OWN_ENGINES
from sharkbench.errors import RequestError
from sharkbench.machine.resources import MAX_THREADS
from sharkbench.request.engine_options import parse_engine_options

if TYPE_CHECKING:
    from sharkbench.catalog import Catalog

BUILDING, TIMING, COMMON = ("building",), ("timing",), ("common",)
MAX_CASES, MAX_CONCURRENCY = 256, 1024


@dataclass(frozen=True)
class Settings:
    engines: tuple[str, ...] = option(
        DEFAULT_ENGINES,
        f"Of {', '.join(OWN_ENGINES)}. [default: {','.join(DEFAULT_ENGINES)}]",
        "NAME[,NAME...]",
        tags=("engines",),
        parse=lambda _, names: tuple(dict.fromkeys(words_in(names))),
    )
    ignore_tune: bool = option(False, "Uses the defaults, whatever tune has stored.", tags=BUILDING)
    rebuild: bool = option(False, "Builds again what the cache holds.", tags=BUILDING)
    offline: bool = option(False, "Never connects, to the Hub or to a tank.", tags=BUILDING)
    catalog: tuple[str, ...] = option(
        (), "A folder of your own catalog files. May be repeated.", "DIR", tags=BUILDING, parse=texts
    )
    processes: int = option(5, "Sets of fresh processes. [default: 5]", "N", tags=TIMING, maximum=1000)
    iterations: int | None = option(
        None, "Timed calls a process. [default: about 3 s for a set]", "N", tags=TIMING, maximum=1_000_000
    )
    concurrency: tuple[int, ...] = option(
        (),
        "Times it under so many clients at once, at each engine's best split into streams.",
        "N[,N...]",
        tags=("load",),
        parse=lambda name, value: tuple(_sizes(name, value)),
    )
    calibration: str | None = option(
        None,
        "Your own rows, on which int8 and int4 are calibrated.",
        "FILE",
        tags=("calibration",),
        parse=lambda name, path: texts(name, path)[0],
    )
    iree: str | None = option(
        None,
        "A release, a folder of wheels or a build folder. [default: the installed]",
        "VERSION|DIR",
        tags=("toolchain",),
        parse=lambda _, value: str(value),
    )
    device: int | str | None = option(
        None, "Which GPU, as doctor lists them. [default: the first]", "NUMBER|NAME", tags=COMMON
    )
    threads: int | None = option(
        None, "For every engine. [default: the usable physical cores]", "N", tags=COMMON, maximum=MAX_THREADS
    )
    timeout: float = option(1800, "For each step of a worker. [default: 1800]", "SECONDS", given_as=float, tags=COMMON)
    memory_limit: float | None = option(
        None,
        "For each worker, and for the engines together. [default: what is free]",
        "GB",
        given_as=float,
        tags=COMMON,
    )
    # Internal fields, not options. `named` has the options that were spelt out, which an Artifact may contradict.
    named: tuple[str, ...] = ()
    # Stands for $SHARKBENCH_TANK on a cluster's workers.
    tank: str | None = None
    # A night tests the compiler, so it takes no Artifact from a tank by name, and no other recipe.
    tests_compiler: bool = False

    def __post_init__(self) -> None:
        require_limits(self)
        for name in ("timeout", "memory_limit"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, (int, float)) and 0 < value <= 1e6):
                raise RequestError(f"{flag_for(name)} must be a number above 0 and up to a million, not {value!r}.")
        for clients in self.concurrency:
            require_count("concurrency", clients, MAX_CONCURRENCY)
        if not self.engines:
            raise RequestError("--engines names no engine. Use, for example, --engines iree,torch,ort.")


SETTINGS = options_in(Settings)
# All that a user may give.
KNOWN = {name: own for name, own in (OPTIONS | SETTINGS).items() if own.help}


def catalog_of(settings: Settings) -> "Catalog":
    """Imported late, since timing an Artifact needs none of it."""
    from sharkbench.catalog import open_catalog

    return open_catalog(settings.catalog)


def parse_options(model: str, options: dict[str, Any], full_size: bool = False) -> tuple[list[Case], Settings]:
    """With what the catalog says of the model. What will be deployed is built at `full_size`.

    A folder of MLIR files or reproducers gives a Case for each.
    """
    from sharkbench.scenarios import scenario_of  # It needs numpy, and --help does not.
    from sharkbench.sources.mlir.finding import members_of

    cases, settings = parse_request(model, options)
    cases = [replace(case, full_size=full_size and scenario_of(case).widens) for case in cases]
    if settings.catalog or not Path(model).expanduser().is_dir():
        cases = list(map(catalog_of(settings).applied, cases))
    if members := members_of(cases[0].model):
        if cases[0].inputs and members[1:]:
            raise RequestError(f"--inputs is for one file, and {model} holds several. Put the data beside each.")
        cases = [replace(case, model=member) for member in members for case in cases]
    return cases, settings


def parse_request(model: str, options: dict[str, Any]) -> tuple[list[Case], Settings]:
    """Options as the command line or Python gives them. Lists of sizes make a sweep."""
    if unknown := sorted(options.keys() - KNOWN.keys()):
        hint = get_close_matches(unknown[0], KNOWN, 1) or sorted(KNOWN)
        raise RequestError(f"There is no option {unknown[0]}. Use: {', '.join(hint)}.")
    given = {name: KNOWN[name].parse(name, value) for name, value in options.items() if value is not None}
    if "engine_options" in given:
        given["engine_options"] = parse_engine_options(given["engine_options"])
    for name, timed in RANGES.items():
        if limits := _take_range(timed, given):
            given |= {name: limits, "dynamic": True}
    swept: dict[str, Any] = {name: _sizes(name, given.pop(name, None)) for name in RANGES.values()}
    if math.prod(map(len, swept.values())) > MAX_CASES:
        lists = " or ".join(flag_for(name) for name, sizes in swept.items() if len(sizes) > 1)
        raise RequestError(f"This sweep has more than {MAX_CASES} shapes. Shorten {lists}.")
    shared: dict[str, Any] = {name: value for name, value in given.items() if name in OPTIONS}
    cases = [
        Case(model, **shared | dict(zip(swept, sizes, strict=True))) for sizes in itertools.product(*swept.values())
    ]
    named = tuple(name for name in ("precision", "capture") if name in given)
    return cases, Settings(**{name: value for name, value in given.items() if name in SETTINGS}, named=named)


def parse_one_shape(command: str, model: str, options: dict[str, Any]) -> tuple[Case, Settings]:
    (case, *others), settings = parse_options(model, options, full_size=command in ("compile", "evaluate"))
    if others and others[-1].model != case.model:
        raise RequestError(
            f"{command} takes one file, and {model} holds {len(others) + 1}, such as {case.model}. "
            "Name one, or give the folder to nightly or compile-and-bench."
        )
    if others:
        raise RequestError(f"{command} takes one shape. Give one --batch-size, one --seq-len and one image size.")
    return case, settings


def _take_range(name: str, given: dict[str, Any]) -> tuple[int, int] | None:
    """Takes LOW:HIGH out of a list of sizes. Those that are left are timed."""
    items = [str(item) for item in words_in(given.get(name, ()))]
    if not (ranges := [item for item in items if ":" in item]):
        return None
    if len(ranges) > 1 or not (match := re.fullmatch(r"(\d{1,18}):(\d{1,18})", ranges[0], re.ASCII)):
        raise RequestError(f"{flag_for(name)} takes one range, such as 1:512. It got {','.join(ranges)!r}.")
    given[name] = [item for item in items if item not in ranges] or None
    return int(match[1]), int(match[2])


def _sizes(name: str, value: Any) -> list[int | None]:
    if value is None:
        return [None]
    texts = [str(item) for item in words_in(value)]
    if not texts or not all(text.isdecimal() and len(text) < 19 for text in texts):
        raise RequestError(
            f"{flag_for(name)} takes whole numbers from 1, such as 8 or 1,8,32. It got {','.join(texts)!r}."
        )
    return list(dict.fromkeys(map(int, texts)))
