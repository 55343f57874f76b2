"""What is valid, as tables for `doctor --support`."""

from sharkbench.core.case import CAPTURES, TARGETS
from sharkbench.core.limits import Limit
from sharkbench.core.precision import PRECISIONS
from sharkbench.engines import engine_named, engine_names
from sharkbench.request.validity import LIMITS, limits_of


def all_limits() -> list[Limit]:
    return [*LIMITS, *(each for name in engine_names() for each in limits_of(name))]


def support_markdown() -> str:
    def table(header: list[str], *rows: list[str]) -> str:
        return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))

    axes = {"--target": TARGETS, "--precision": PRECISIONS, "--capture": CAPTURES, "--engines": engine_names()}
    precisions = [
        [name, each.weights.type, each.activations, each.accumulator, each.kv_cache]
        for name, each in PRECISIONS.items()
    ]
    options = [
        [f"{engine}.{key}", ", ".join(each.values), each.default or each.values[0], each.meaning]
        for engine in engine_names()
        for key, each in engine_named(engine).options.items()
    ]
    return "\n\n".join(
        [
            table(["option", "values"], *([name, ", ".join(values)] for name, values in axes.items())),
            table(["--precision", "weights", "activations", "accumulator", "KV cache"], *precisions),
            table(["not valid", "why"], *([str(each), each.reason] for each in all_limits())),
            table(["--engine-option", "values", "default", "meaning"], *options),
        ]
    )
