"""TensorFlow, on a graph that is translated from the exported one. Graph mode and XLA race each other."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from sharkbench.builds.build import Build, Model
from sharkbench.core.limits import limit
from sharkbench.core.precision import precisions_where
from sharkbench.core.signature import Call
from sharkbench.engines.base import Engine, Prepared, Tiers, Variant, release_of
from sharkbench.machine.packages import versions
from sharkbench.scenarios import FORWARD_PASS
from sharkbench.store.cache import Entry

LIMITS = (
    limit("Its graph is translated in fp32 alone.", precision=precisions_where(lambda each: not each.is_full)),
    limit("Its graph is translated for one shape. Drop --dynamic and --axis.", option=("--dynamic", "--axis")),
    limit("TensorFlow cannot run an ONNX file. Give the model that it came from.", source="onnx"),
)


def variants(build: Build) -> Tiers:
    translated = cache(partial(_translate, build))
    return [[Variant(name, partial(_prepare, build, translated, name)) for name in ("graph mode", "xla")]]


def _translate(build: Build) -> Entry:
    key = {"model": build.model.key, "converter": versions("tensorflow")}
    # The first import picks the fork server, so no other engine's worker inherits TensorFlow.
    imports = (f"{__name__}.conversion", *build.model.imports)
    return build.context.step("tensorflow", key, _convert, build.model, first_stage="load", imports=imports)


def _prepare(build: Build, translated: Callable[[], Entry], name: str) -> Prepared:
    graph = translated()
    return Prepared(
        partial(_load, name == "xla"),
        release_of("tensorflow"),
        imports=(f"{__name__}.running",),
        folder=graph.folder,
        size=graph.size(),
        entries=(graph,),
        details={"graph": name},
        notes=() if build.case.backend == "cpu" else ("Runs on the CPU, whatever the target is.",),
    )


def _convert(folder: Path, model: Model) -> None:
    from sharkbench.engines.tensorflow.conversion import convert

    convert(folder, model.load())


def _load(uses_xla: bool, prepared: Prepared, threads: int) -> Call:
    from sharkbench.engines.tensorflow.running import load

    assert prepared.folder
    return load(prepared.folder, threads, uses_xla)


ENGINE = Engine(("tensorflow",), {FORWARD_PASS.name: variants}, limits=LIMITS)
