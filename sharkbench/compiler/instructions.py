"""The README in an Artifact's folder."""

import shlex
from pathlib import Path

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE
from sharkbench.core.generation import DECODE
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, MODULE_FILE, Manifest
from sharkbench.core.signature import Signature, TensorSpec
from sharkbench.runtime.device import DRIVERS

README_FILE = "README.md"
CPU_DRIVER = "local-task"
TITLE = "# A model compiled by sharkbench"
LAST_LINE = "`sharkbench bench .` checks the module on this machine and times it."
NO_SETS = "It takes no inputs but its maker's own, which were left out, so `golden/` has nothing to check it on."
SHOWN_TOKENS = 16


def tool_arguments(golden: Golden, driver: str = CPU_DRIVER, entry_point: str | None = None) -> list[str]:
    """What IREE's own tools need to make the timed call, from inside the Artifact's folder."""
    timed = next(each for each in golden.sets if entry_point in (None, each.entry_point))
    return call_arguments(timed.entry_point, [f"@{GOLDEN_FOLDER}/{file}" for file in timed.inputs.values()], driver)


def step_arguments(signature: Signature, name: str, position: int, driver: str = CPU_DRIVER) -> list[str]:
    """For one step of a generation, on made-up tokens from `position` on."""

    def described(spec: TensorSpec) -> str:
        values = [spec.value_range[1] if spec.name == "encoder_lengths" and spec.value_range else 1]
        if spec.name == "positions":
            values = list(range(position, position + spec.shape[1])) * spec.shape[0]
        element = spec.dtype[0] + spec.dtype[-2:]
        return f"{'x'.join(map(str, spec.shape))}x{element}={','.join(map(str, values))}"

    return call_arguments(name, list(map(described, signature.entry_points[name].inputs)), driver)


def timed_arguments(signature: Signature, golden: Golden, driver: str = CPU_DRIVER) -> list[str]:
    """The timed call, or one step of a generation."""
    return step_arguments(signature, DECODE, 0, driver) if signature.generation else tool_arguments(golden, driver)


def call_arguments(function: str, inputs: list[str], driver: str) -> list[str]:
    return [
        f"--device={driver}",
        f"--module={MODULE_FILE}",
        f"--parameters={SCOPE}={WEIGHTS_FILE}",
        f"--function={function}",
        *(f"--input={each}" for each in inputs),
    ]


def is_own_readme(path: Path) -> bool:
    """For a manifest that does not hold its hash."""
    text = path.read_text(encoding="utf-8", errors="replace")
    return text.startswith(TITLE) and text.endswith(f"{LAST_LINE}\n")


def instructions(manifest: Manifest, golden: Golden) -> str:
    signature = manifest.signature
    built_for = f"{manifest.architecture} ({manifest.cpu}), with {', '.join(manifest.cpu_features) or 'no extensions'}"
    if manifest.backend != "cpu":
        built_for = f"{manifest.backend}:{manifest.architecture}"
    ranges = "".join(
        f"\n    {symbol}: from {low} to {high}"
        for entry in signature.entry_points.values()
        for symbol, (low, high) in entry.ranges.items()
    )
    entry_points = "\n\n".join(
        f"{title} of `{name}`, in order:\n" + "".join(f"\n    {spec}" for spec in specs)
        for name, entry in signature.entry_points.items()
        for title, specs in (("Inputs", entry.inputs), ("Outputs", entry.outputs))
    )
    return f"""{TITLE}

    model: {manifest.case.model!r}
    task: {manifest.case.task or "none"}
    recipe: {manifest.recipe}
    precision: {manifest.case.precision}
    built for: {built_for}{ranges}

{entry_points}

{_usage(manifest, golden) if golden.sets else NO_SETS}
"""


def _usage(manifest: Manifest, golden: Golden) -> str:
    signature, timed = manifest.signature, golden.sets[0]
    outputs = [f"--output=@output_{index}.npy" for index in range(len(timed.outputs))]
    driver = DRIVERS.get(manifest.backend, CPU_DRIVER)
    arguments, call = timed_arguments(signature, golden, driver), "(**inputs)"
    if signature.generation:
        call = f".generate(**inputs, max_new_tokens={min(manifest.case.new_tokens or 1, SHOWN_TOKENS)})"
        expected = (
            "This takes one step, with token 1 at position 0. A whole answer needs one process, since the cache\n"
            "stays in the module: call `prefill` until the prompt is in, then `decode` for each token.\n"
            "A token at position -1 is padding."
        )
    else:
        files = ", ".join(f"{GOLDEN_FOLDER}/{output.file}" for output in timed.outputs.values())
        expected = f"The reference's outputs for these inputs are {files}."
    command = " \\\n        ".join(map(shlex.quote, ["iree-run-module", *arguments, *outputs]))
    inputs = "".join(
        f"\n        {name!r}: numpy.load('{GOLDEN_FOLDER}/{file}')," for name, file in timed.inputs.items()
    )
    return f"""## With IREE alone

    pip install iree-base-runtime=={manifest.runtime_version}

Then, in this folder:

    {command}

{expected}
`iree-run-module` checks neither the device's features nor the range of the inputs.

## With sharkbench

    import numpy, sharkbench

    inputs = {{{inputs}
    }}
    outputs = sharkbench.load('.'){call}

{LAST_LINE}"""
