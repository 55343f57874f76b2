"""The README in an Artifact's folder."""

import shlex
from pathlib import Path

from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, Manifest
from sharkbench.runtime.device import DRIVERS
from sharkbench.runtime.tools import CPU_DRIVER
from sharkbench.scenarios import scenario_of, tool_calls

README_FILE = "README.md"
TITLE = "# A model compiled by sharkbench"
LAST_LINE = "`sharkbench bench .` checks the module on this machine and times it."
NO_SETS = "It takes no inputs but its maker's own, which were left out, so `golden/` has nothing to check it on."
NO_ANSWERS = "It came with no expected outputs, so it has only been compiled."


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

{_usage(manifest, golden) if golden.sets else NO_ANSWERS if golden.is_empty else NO_SETS}
"""


def _usage(manifest: Manifest, golden: Golden) -> str:
    timed, (call, expected) = golden.sets[0], scenario_of(golden.signature).usage(manifest.case, golden)
    (name, arguments), *_ = tool_calls(golden, manifest.signature, DRIVERS.get(manifest.backend, CPU_DRIVER)).items()
    outputs = [f"--output=@output_{index}.npy" for index in range(len(manifest.signature.entry_points[name].outputs))]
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
