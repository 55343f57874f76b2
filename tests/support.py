"""Takes tiny models through the real frontend, compiler and runtime, inside the test's own process."""

import io
import json
import logging
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from threading import current_thread, main_thread

import numpy as np
import pytest
import torch
import transformers

from sharkbench.__main__ import main
from sharkbench.artifacts.writing import compile_program
from sharkbench.compiler.target import compile_flags, resolve_target
from sharkbench.core.case import Case
from sharkbench.core.golden import Golden
from sharkbench.core.precision import PRECISIONS, precision_named
from sharkbench.core.recipe import Tuning
from sharkbench.frontend.lower import lower
from sharkbench.frontend.rewrites import rewrite_passes
from sharkbench.processing.context import context_in_scratch
from sharkbench.quantisation.files import restore_matrices, save_matrices
from sharkbench.quantisation.matrices import quantise_matrices
from sharkbench.scenarios import FORWARD_PASS, GENERATION
from sharkbench.sources import open_source
from sharkbench.sources.modules.loading import workload_of
from sharkbench.sources.modules.shapes import fill_shapes, make_dynamic
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.workloads.workload import Workload
from tests.verdicts import verdict_on as verdict_on

VULKAN = "vulkan:llvmpipe"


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


def workload(module, inputs, **options):
    load = workload_of((module, inputs), Case("test"))
    if options:
        make_dynamic(load.entries["forward"], fill_shapes(load.entries["forward"], Case("test", **options)))
    return load


def scenario_for(load):
    return FORWARD_PASS if isinstance(load, Workload) else GENERATION


def golden_of(load, scratch, precision="fp32"):
    folder = new_folder(scratch)
    scenario_for(load).write_golden(folder, load, precision_named(precision))
    return Golden.open(folder)


def build_artifact(load, scratch, recipe="tuned", flags=(), precision="fp32", capture="fx", target="cpu"):
    quantised = round_weights(load, precision)
    golden = golden_of(load, scratch, precision)
    program = lower(scenario_for(load).entry_points(load), recipe, (), precision, capture, quantised=quantised)
    return compile_in(scratch, program, golden, Tuning(), flags, target)


def round_weights(load, precision="int4"):
    """In place, where the precision changes the model. Gives what `lower` takes as `quantised`."""
    if not PRECISIONS[precision].changes_model:
        return ()
    with context_in_scratch({}, None, {}) as context, tempfile.TemporaryDirectory() as folder:
        passes = scenario_for(load).sensitivity_passes(load, (), context)
        save_matrices(Path(folder), quantise_matrices(load.tensors(), passes, PRECISIONS[precision].weights))
        return restore_matrices(Path(folder), load.tensors())


def compile_in(scratch, program, golden, tuning, flags=(), target="cpu"):
    recipe, dynamic = program.recipe, any(entry.ranges for entry in program.signature.entry_points.values())
    folder, toolchain = new_folder(scratch), installed_toolchain()
    case = Case("test", recipe=recipe, iree_flags=flags, target=target, dynamic=dynamic, precision=golden.precision)
    case = replace(case, mode="train") if program.signature.training else case
    target = resolve_target(toolchain, compile_flags(recipe, flags, target=target), target)
    compile_program(folder, program, golden, case, toolchain, target, {}, tuning)
    return folder


def apply_rewrites(graph, disabled=()):
    return {name: count for name, apply in rewrite_passes(disabled).items() if (count := apply(graph)) is not None}


def interpreted(graph, entry):
    """Runs the named ops' own bodies, which are the Program format's definition of them."""
    for node in graph.nodes(torch.ops.aten.view.default):
        node.target = torch.ops.aten.reshape.default
    return list(
        torch.fx.Interpreter(graph.module).run(*entry.boundary.tensors(entry.example), enable_io_processing=False)
    )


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


def outputs_of(load):
    entry = load.entries["forward"]
    return entry.run(entry.example)


def left_padded(rows):
    width = max(map(len, rows))
    mask = np.array([[0] * (width - len(row)) + [1] * len(row) for row in rows])
    return {"input_ids": np.array([[0] * (width - len(row)) + list(row) for row in rows]), "attention_mask": mask}


def transformers_tokens(model, inputs, new_tokens, beams=1):
    """What Transformers generates with none of a checkpoint's settings but its special tokens, a list a prompt."""
    saved = model.generation_config
    names = ("eos_token_id", "pad_token_id", "decoder_start_token_id")
    model.generation_config = transformers.GenerationConfig(**{name: getattr(saved, name) for name in names})
    tensors = {name: torch.as_tensor(array) for name, array in inputs.items()}
    rows = transformers.GenerationMixin.generate(model, **tensors, max_new_tokens=new_tokens, num_beams=beams)
    model.generation_config = saved
    return until_end(rows[:, 1 if model.config.is_encoder_decoder else tensors["input_ids"].shape[1] :], model)


def transformers_reply(model, tokenizer, messages, new_tokens):
    """Greedy, in the form of `module.chat`."""
    (found,) = transformers_tokens(
        model, tokenizer.apply_chat_template([messages], add_generation_prompt=True), new_tokens
    )
    is_complete = found[-1] in np.atleast_1d(model.generation_config.eos_token_id)
    tokens = found[: -1 if is_complete else None]
    return {
        "text": tokenizer.decode(tokens, skip_special_tokens=True).lstrip(),
        "tokens": tokens,
        "is_complete": is_complete,
    }


def transformers_distribution(scores, temperature, top_k=None, top_p=None):
    warpers = transformers.LogitsProcessorList([transformers.TemperatureLogitsWarper(temperature)])
    warpers += [transformers.TopKLogitsWarper(top_k)] if top_k else []
    warpers += [] if top_p is None else [transformers.TopPLogitsWarper(top_p)]
    return warpers(None, torch.as_tensor(scores).double()[None]).softmax(1)[0].numpy()


def fit_of(tokens, probabilities):
    """The p-value of a chi-squared test, with the rare tokens as one. It is 0 if one was drawn that cannot be."""
    from scipy import stats

    found, expected = np.bincount(tokens, minlength=len(probabilities)), probabilities * len(tokens)
    if found[expected == 0].any():
        return 0
    groups = np.where(expected < 5, 0, 1 + np.arange(len(expected)))
    found, expected = (np.bincount(groups, each) for each in (found, expected))
    return stats.chisquare(found[expected > 0], expected[expected > 0]).pvalue


def until_end(rows, model):
    ends = np.atleast_1d(model.generation_config.eos_token_id).tolist()
    return [row[: next((n + 1 for n, token in enumerate(row) if token in ends), None)] for row in rows.tolist()]


def write_model(folder, forward, setup="", name="model.py"):
    """A user's file around one linear layer, whose `forward(self, x)` has the given body."""
    body = textwrap.indent(textwrap.dedent(forward).strip(), " " * 8)
    (folder / name).write_text(
        f"""import os, time, torch
{textwrap.dedent(setup)}

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(5, 3)

    def forward(self, x):
{body}

def make():
    return Net(), (torch.randn(2, 5),)
"""
    )
    return f"{folder / name}:make"


SHARKBENCH = str(Path(sys.executable).with_name("sharkbench"))
OUTPUT_ERRORS = ("strict", "backslashreplace")  # Python's own, for stdout and stderr.
QUICK = ("--processes", "2", "--iterations", "6")


def run_cli(*arguments, cwd=os.curdir, env=None, check=False):
    """Runs a command in this process, whose fork servers are warm.

    It gets a process of its own if `env` changes a variable that is not ours, since a library may read that at import,
    and if the test goes on beside it in another thread.
    """
    command, env = [SHARKBENCH, *map(str, arguments)], dict(os.environ if env is None else env)
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    if current_thread() is not main_thread() or not all(name.startswith("SHARKBENCH_") for name in changed):
        return subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=cwd, env=env, check=check)
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", each, write_through=True) for each in OUTPUT_ERRORS)
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.chdir(cwd)
        patch.setattr(sys, "argv", command)
        # A command prints its own log, and xdist cannot carry one with bytes that are not UTF-8.
        patch.setattr(logging.getLogger("sharkbench"), "propagate", False)
        for name in changed:
            patch.setenv(name, env[name]) if name in env else patch.delenv(name)
        with pytest.raises(SystemExit) as ended:
            main()
    done = subprocess.CompletedProcess(
        command, ended.value.code, *(each.buffer.getvalue().decode() for each in (out, err))
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def results_in(path):
    return {result["engine"]: result for result in json.loads(path.read_text())["results"]}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found
