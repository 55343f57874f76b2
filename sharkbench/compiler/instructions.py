"""The README in an Artifact's folder."""

import shlex

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER, MODULE_FILE, Manifest
from sharkbench.core.signature import FORWARD

README_FILE = "README.md"


def tool_arguments(golden: Golden) -> list[str]:
    """What IREE's own tools need to make the timed call, from inside the Artifact's folder."""
    timed = golden.sets[0]
    return [
        "--device=local-task",
        f"--module={MODULE_FILE}",
        f"--parameters={SCOPE}={WEIGHTS_FILE}",
        f"--function={timed.entry_point}",
        *(f"--input=@{GOLDEN_FOLDER}/{file}" for file in timed.inputs.values()),
    ]


def instructions(manifest: Manifest, golden: Golden) -> str:
    entry, timed = manifest.signature.entry_points[FORWARD], golden.sets[0]
    outputs = [f"--output=@output_{index}.npy" for index in range(len(entry.outputs))]
    command = " \\\n        ".join(map(shlex.quote, ["iree-run-module", *tool_arguments(golden), *outputs]))
    inputs = "".join(
        f"\n        {name!r}: numpy.load('{GOLDEN_FOLDER}/{file}')," for name, file in timed.inputs.items()
    )
    expected = ", ".join(f"{GOLDEN_FOLDER}/{output.file}" for output in timed.outputs.values())
    newline = "\n    "
    return f"""# A model compiled by sharkbench

    model: {manifest.case.model!r}
    task: {manifest.case.task or "none"}
    recipe: {manifest.recipe}
    built for: {manifest.architecture} ({manifest.cpu}), with {", ".join(manifest.cpu_features) or "no extensions"}

Inputs, in order:

    {newline.join(map(str, entry.inputs))}

Outputs, in order:

    {newline.join(map(str, entry.outputs))}

## With IREE alone

    pip install iree-base-runtime=={manifest.runtime_version}

Then, in this folder:

    {command}

The reference's outputs for these inputs are {expected}.
`iree-run-module` checks neither the CPU's features nor the range of the inputs.

## With sharkbench

    import numpy, sharkbench

    inputs = {{{inputs}
    }}
    outputs = sharkbench.load('.')(**inputs)

`sharkbench bench .` checks the module on this machine and times it.
"""
