"""Makes the calls of calls.npz in one process, since IREE's tools forget all state between calls.

It is copied into reproducers, and needs only IREE's runtime and numpy: python replay.py MODULE DRIVER
"""

import sys

import iree.runtime as runtime
import numpy as np


def main(module: str, driver: str) -> int:
    stored, config, weights = np.load("calls.npz"), runtime.Config(driver), runtime.ParameterIndex()
    weights.load("weights.irpa")
    *_, compiled = runtime.load_vm_modules(
        runtime.create_io_parameters_module(config.vm_instance, weights.create_provider(scope="model")),
        runtime.create_hal_module(config.vm_instance, config.device),
        runtime.VmModule.mmap(config.vm_instance, module),
        config=config,
    )
    for number, function in enumerate(stored["functions"]):
        result = compiled[str(function)](*(stored[name] for name in stored if name.startswith(f"call{number}_")))
    if "expected" not in stored:
        return 0
    found = np.array((result if isinstance(result, tuple) else [result])[stored["output"]].to_host())
    if "columns" in stored:  # Some columns of each row of logits were kept, and then its least and its greatest.
        found = found[stored["rows"]]
        found = np.c_[np.take_along_axis(found, stored["columns"], 1), found.min(1), found.max(1)]
    if "sketch_weights" in stored:  # The elements were laid out in rows, of which a weighted sum was kept.
        weights, width = stored["sketch_weights"], len(stored["expected"])
        found = weights @ np.pad(found.ravel(), (0, len(weights) * width - found.size)).reshape(-1, width)
    expected, worst = stored["expected"].astype(float), np.inf
    if found.shape == expected.shape:
        worst = np.where(found == expected, 0, np.abs(found - expected)).max(initial=0)
    passes = bool(worst <= stored["tolerance"])
    print(f"[{'SUCCESS' if passes else 'FAILED'}] values are off by {worst:.3g}; allowed is {stored['tolerance']:.3g}")
    return int(not passes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
