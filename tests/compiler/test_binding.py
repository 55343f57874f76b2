"""Which kernels a Program's named ops are bound to. Nothing here is compiled."""

import re
from copy import deepcopy
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from sharkbench.compiler.binding import bind_kernels
from sharkbench.compiler.kernels import kernel
from sharkbench.compiler.kernels.cpu.layer_norm import RmsNorm
from sharkbench.compiler.kernels.schedule import schedule_for
from sharkbench.core.generation import DECODE
from sharkbench.core.precision import PRECISIONS
from sharkbench.frontend.lower import lower
from sharkbench.ops import schemas
from sharkbench.ops.op import SCHEMAS
from sharkbench.scenarios import GENERATION
from tests import tiny
from tests.support import load_model, round_weights, workload

VNNI = schedule_for(["avx", "avx512f", "avx512vnni"])
ELEMENTS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int32": "i32"}
# The stored Programs of every release have these operands, in this order.
RELEASED = {
    "linear": "x weight bias residual activation",
    "conv": "x weight bias residual activation stride dilation groups",
    "quantised_linear": "x weight scales bias residual activation",
    "quantised_conv": "x weight scales bias residual activation stride dilation groups",
    "routed_linear": "x weight experts",
    "depthwise": "x filters bias residual activation stride dilation padding",
    "max_pool": "x window stride dilation padding",
    "winograd_input": "x outputs padding",
    "winograd_output": "x bias residual activation outputs image_size",
    "layer_norm": "x gain bias eps",
    "rms_norm": "x gain eps",
    "group_norm": "x gain bias activation groups eps",
    "attention": "query key value mask query_layout key_layout value_layout sizes scale zero_if_all_masked",
    "cached_attention": "query key value positions bias sinks scale window softcap",
    "read_cache": "positions name shape",
    "update_cache": "x positions name shape",
    "copy_cache_rows": "sources lengths name shape",
    "refuse_index": "number messages",
}


def program_of(layer, shape, precision="fp32"):
    load = workload(layer, (torch.randn(shape),))
    return lower(load, "tuned", precision=precision, quantised=round_weights(load, precision)).mlir


def kernels_of(program, recipe="tuned", backend="cpu"):
    kinds = map(type, bind_kernels(program, VNNI, recipe, backend).kernels.values())
    return [f"{kind.__module__.split('.')[-2]}.{kind.__name__}" for kind in kinds]


def test_released_schemas_do_not_change():
    assert {name: " ".join(field.name for field in fields(SCHEMAS[name])) for name in RELEASED} == RELEASED


@pytest.mark.parametrize(
    ("rows", "precision", "dispatches"),
    [
        (9, "fp32", ["cpu.Gemm"]),
        (1, "fp32", ["cpu.Gemv"]),
        (9, "fp16", ["cpu.Widen", "cpu.Gemm"]),
        (9, "int8", ["cpu.Quantise", "cpu.Int8Gemm"]),
        (1, "int8", ["cpu.Int8Gemv"]),
    ],
)
def test_a_kernel_is_chosen_by_operands_recipe_and_backend(rows, precision, dispatches):
    program = program_of(nn.Linear(64, 8), (rows, 64), precision)
    assert kernels_of(program) == dispatches
    assert kernels_of(program, "stock") == kernels_of(program, backend="cuda") == ["portable.Matmul"]


def test_a_new_kernel_takes_the_operands_that_it_asks_for(monkeypatch):
    narrow, wide = (program_of(nn.RMSNorm(width), (2, width)) for width in (4, 5))
    assert kernels_of(narrow) == ["cpu.RmsNorm"]
    monkeypatch.setattr(kernel, "_KERNELS", deepcopy(kernel._KERNELS))

    @kernel.kernel_for(schemas.RmsNorm, backend="cpu", priority=1)
    class Narrow(RmsNorm):
        __module__ = "toy.narrow"

        def applies(self):
            return self.x[1] == 4

    assert (kernels_of(narrow), kernels_of(wide)) == (["toy.Narrow"], ["cpu.RmsNorm"])
    with pytest.raises(ValueError, match="Narrow and RmsNorm tie for rms_norm"):
        kernel.kernel_for(schemas.RmsNorm, backend="cpu")(Narrow)


@pytest.mark.parametrize("precision", PRECISIONS.values(), ids=PRECISIONS)
def test_matmuls_accumulate_as_the_table_says(precision):
    program = program_of(nn.Linear(64, 16), (9, 64), precision.name)
    # Loops carry nothing but the sums.
    loops = re.findall(r"iter_args\(.*\) -> \((.*)\)", bind_kernels(program, VNNI, "tuned").mlir)
    assert set(re.findall(r"x(\w+)>", " ".join(loops))) == {ELEMENTS[precision.accumulator]}
    if not precision.is_quantised:  # Plain linalg widens quantised weights, as a CPU with no dot product does.
        sums = re.findall(r'"reduction".*outs\(%\w+ : tensor<9x16x(\w+)>', bind_kernels(program, VNNI, "stock").mlir)
        assert sums == [ELEMENTS[precision.accumulator]]


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("llama")
    folder = tiny.save("LlamaForCausalLM", scratch / "model")
    entries = GENERATION.entry_points(load_model(folder, scratch, prompt_len=4, new_tokens=2))
    signature = replace(entries.signature, entry_points={DECODE: entries.signature.entry_points[DECODE]})
    return SimpleNamespace(signature=signature, export=entries.export, starts={})


@pytest.mark.parametrize("precision", PRECISIONS.values(), ids=PRECISIONS)
def test_the_kv_cache_is_held_as_the_table_says(decode, precision):
    bound = bind_kernels(lower(decode, "tuned", precision=precision.name).mlir, VNNI, "tuned").mlir
    caches = re.findall(r"util.global private mutable .*x(\w+)>", bound)
    assert set(caches) == {ELEMENTS[precision.kv_cache]}
