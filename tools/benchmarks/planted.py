"""Plants a small numerical fault in a random layer, and counts how often `locate` names that layer.

PYTHONPATH=. .venv/bin/python tools/benchmarks/planted.py [--trials 10] [MODEL...]

Odd trials plant it in the tuned Program. Even ones have the compiler plant it in the stock Program. Its size is chosen
so that the model's output is off by 1.5 to 10 times the check's bound.
"""

import argparse
import random
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import sharkbench
from sharkbench.artifacts.writing import program_of
from sharkbench.core.golden import Golden
from sharkbench.core.manifest import GOLDEN_FOLDER
from sharkbench.scenarios import replay_in
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.triage.editing import Editor
from sharkbench.triage.inputs import open_input
from sharkbench.triage.locate import locate
from sharkbench.triage.probe import compile_changed
from sharkbench.triage.values.reading import read_program
from tests.faults import faulty_compiler, layers_in, planted

GENERATING = {"task": "text-generation", "prompt_len": 8, "new_tokens": 4}
MODELS = {"architecture:bert": {}, "architecture:resnet": {}, "architecture:llama": GENERATING}
TRIAL_SIZE, MAX_SIZE = 1e-3, 0.1


def faults(artifact: Path, chance: random.Random) -> Iterator[tuple[str, float]]:
    """A layer that the output hardly depends on is passed over."""
    program, replay = program_of(artifact), replay_in(artifact, None)
    layers = [name.split()[0] for name in layers_in(program.mlir) if not name.startswith("the model")]
    # Only one step of a generation is measured here, and its worst is about twice as far off.
    most = 4 if program.signature.generation else 10
    while True:
        layer = chance.choice(layers)
        read = read_program(Editor(planted(program.mlir, layer, TRIAL_SIZE)), program.weights, program.signature)
        error = replay.judge(read.run(replay.calls)[replay.output].numpy()).distance.whole
        if (size := TRIAL_SIZE * chance.uniform(1.5, most) * replay.expected.bound.whole / error) <= MAX_SIZE:
            yield layer, size


def trial(artifact: Path, layer: str, size: float, by_compiler: bool, folder: Path) -> str | None:
    options = {"iree": str(faulty_compiler(folder, layer, size))} if by_compiler else {}
    if not by_compiler:
        program, golden = program_of(artifact), Golden.open(artifact / GOLDEN_FOLDER)
        program = replace(program, mlir=planted(program.mlir, layer, size))
        compile_changed(folder, program, golden, artifact, installed_toolchain())
    with open_input(str(artifact if by_compiler else folder), options) as (run, subject):
        found = locate(run, subject)
    error = subject.results[0].check.relative_error
    print(f"  {layer}, by {size:.1e}; the output is off by {error:.1e}. {found}", flush=True)
    return found.first and found.first.layer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--trials", type=int, default=10)
    given, chance = parser.parse_args(), random.Random(0)
    for model in given.models:
        with tempfile.TemporaryDirectory() as name:
            built = [
                sharkbench.compile(model, Path(name, recipe), recipe=recipe, **MODELS.get(model, {}))
                for recipe in ("tuned", "stock")
            ]
            drawn, hits = [faults(artifact, chance) for artifact in built], 0
            for number in range(given.trials):
                layer, size = next(drawn[number % 2])
                hits += trial(built[number % 2], layer, size, bool(number % 2), Path(name, "trial")) == layer
                shutil.rmtree(Path(name, "trial"))
            print(f"{model}: {hits} of {given.trials}", flush=True)


if __name__ == "__main__":
    main()
