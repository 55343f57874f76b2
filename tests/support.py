"""Takes tiny models through the real frontend, compiler and runtime, inside the test's own process."""

import tempfile
from pathlib import Path

import torch

import sharkbench
from sharkbench.compiler.artifact import compile_program
from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.compiler.toolchain import installed_toolchain
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.frontend.lower import lower
from sharkbench.measure.check import check
from sharkbench.measure.reference import build_golden
from sharkbench.models.sources import open_source
from sharkbench.models.sources.user_module import workload_of


class Function(torch.nn.Module):
    """A module from a function, which gets the module first and so can reach its layers."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *x):
        return self.function(self, *x)


def new_folder(parent):
    return Path(tempfile.mkdtemp(dir=parent))


def workload(module, inputs):
    return workload_of((module, inputs), Case("test"))


def golden_of(load, scratch):
    folder = new_folder(scratch)
    build_golden(folder, load)
    return Golden.open(folder)


def build_artifact(load, scratch, recipe="tuned", flags=()):
    folder, toolchain = new_folder(scratch), installed_toolchain()
    target = resolve_target(toolchain, compile_flags(recipe, flags))
    case = Case("test", recipe=recipe, iree_flags=flags)
    golden = golden_of(load, scratch)
    compile_program(folder, lower(load, recipe), golden, case, toolchain, target, {})
    return folder


def verdict_on(artifact):
    return check(sharkbench.load(artifact)._call, Golden.open(artifact / "golden"))


def open_model(model, scratch, **options):
    """The source and its filled-in Case, as the pipeline gets them."""
    case = Case(str(model), **options)
    source = open_source(case, None, False, new_folder(scratch))
    case = source.inspect(case).case
    source.fetch_weights(case)
    return source, case


def load_model(model, scratch, **options):
    source, case = open_model(model, scratch, **options)
    return source.load(case)
