"""Plants faults in compiled models, and counts how many the check catches, and whether it accuses a true one.

.venv/bin/python tools/benchmarks/sensitivity.py [--precision int8,bf16] [--rows FILE] [MODEL...]

Each model is built in each precision for IREE, ONNX Runtime and PyTorch, and none of them may be wrong. Then IREE's
module is run with one fault at a time, in its weights, its inputs or its outputs. Where they go is seeded.
The rows of --rows are kept, so a run that is cut short goes on where it was.
"""

import argparse
import bisect
import json
import random
import re
import shutil
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.archive import WEIGHTS_FILE, read_archive, write_archive
from sharkbench.core.golden import Golden
from sharkbench.core.signature import Arrays
from sharkbench.measure.check import Verdict
from sharkbench.pipeline.jobs import qualify_all
from sharkbench.pipeline.run import open_run
from sharkbench.request.settings import parse_options
from sharkbench.runtime.module import Module
from sharkbench.scenarios.forward.session import check
from sharkbench.scenarios.generation.check import check_generation
from sharkbench.scenarios.generation.decoding.decoder import CompiledDecoder
from sharkbench.scenarios.generation.generator import Stepped

TEXT, PICTURE, PROMPT = {"seq_len": 48}, {"height": 112, "width": 112}, {"prompt_len": 12, "new_tokens": 12}
MODELS: dict[str, dict[str, Any]] = {
    "architecture:bert": {},
    "architecture:vit": {},
    "architecture:convnext": {},
    "architecture:t5": {},
    "architecture:llama": {"task": "text-generation", **PROMPT},
    "sentence-transformers/all-MiniLM-L6-v2": TEXT,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": TEXT,
    "timm/resnet18.a1_in1k": PICTURE,
    "facebook/dinov2-small": PICTURE,
    "distilbert/distilgpt2": PROMPT,
}
PRECISIONS = ("fp32", "fp16", "amp", "bf16", "int8")
KINDS = ("scale", "dropped channel", "constant", "swapped layers", "ignored mask", "lost bias")
# So many places are drawn for each kind that has several.
PLACES = 3
SCALES = (0.8, 1.25)
SIZES = [digit * 10.0**power for power in range(-6, 0) for digit in (1, 2, 3, 5, 7)]

Spoil = Callable[[np.ndarray], np.ndarray]


@dataclass
class Fault:
    kind: str
    place: str
    weights: Arrays = field(default_factory=dict)
    outputs: Spoil | None = None
    ignores_mask: bool = False


@dataclass(frozen=True)
class Unmasked(Stepped):
    def generate(self, prompt: Arrays, *rest: Any) -> np.ndarray:
        return super().generate(unmasked(prompt), *rest)

    def teacher_force(self, prompt: Arrays, *rest: Any) -> None:
        super().teacher_force(unmasked(prompt), *rest)


def unmasked(inputs: Arrays) -> Arrays:
    return {name: np.ones_like(array) if name == "attention_mask" else array for name, array in inputs.items()}


def dropping(share: float) -> Spoil:
    def spoil(output: np.ndarray) -> np.ndarray:
        channels = np.moveaxis(output, 1 if output.ndim > 3 else -1, 0)
        channels[int(share * len(channels))] = 0
        return output

    return spoil


def repeating() -> Spoil:
    """Gives the first answer of each shape for ever."""
    first: dict[tuple[int, ...], np.ndarray] = {}
    return lambda output: first.setdefault(output.shape, output).copy()


def noisy(size: float) -> Spoil:
    rng = np.random.default_rng(0)
    return lambda output: output + size * np.sqrt(np.mean(output**2)) * rng.standard_normal(output.shape, np.float32)


def scaling(size: float) -> Spoil:
    return lambda output: output * (1 + size)


def layers_of(weights: Arrays) -> dict[str, Arrays]:
    """The items of the outermost lists of modules, each with its weights by the rest of their names."""
    layers: dict[str, Arrays] = defaultdict(dict)
    for name, array in weights.items():
        if found := re.match(r"(.*?\.\d+)(\..*)", name):
            layers[found[1]][found[2]] = array
    return layers


def siblings_of(weights: Arrays) -> list[tuple[str, str, list[str]]]:
    """Pairs of modules of one list, at any depth, with the weights that they could trade."""
    items: dict[str, Arrays] = defaultdict(dict)
    for name, array in weights.items():
        for found in re.finditer(r"\.\d+(?=\.)", name):
            items[name[: found.end()]][name[found.end() :]] = array
    pairs = []
    for one, other in combinations(sorted(items), 2):
        shared = [name for name, array in items[one].items() if len(items[other].get(name, ())) == len(array)]
        size = sum(len(items[one][name]) for name in shared)
        if one.rpartition(".")[0] == other.rpartition(".")[0] and size > sum(map(len, items[one].values())) / 2:
            pairs.append((one, other, shared))
    return pairs


def is_bias(name: str, array: np.ndarray) -> bool:
    return name.endswith("bias") and bool(array.any())


def faults_in(weights: Arrays, golden: Golden, seed: str) -> Iterator[Fault]:
    def some(places: list[Any], kind: str) -> list[Any]:
        return random.Random(seed + kind).sample(places, min(PLACES, len(places)))

    def without(names: list[str]) -> Arrays:
        return {name: np.zeros_like(weights[name]) for name in names}

    for factor in SCALES:
        yield Fault("scale", f"outputs times {factor}", outputs=scaling(factor - 1))
    for share in some([number / 100 for number in range(100)], "channel"):
        yield Fault("dropped channel", f"{share:.0%} along", outputs=dropping(share))
    yield Fault("constant", "the first answer", outputs=repeating())
    for one, other, names in some(siblings_of(weights), "swap"):
        traded = {to + name: weights[of + name] for name in names for to, of in ((one, other), (other, one))}
        yield Fault("swapped layers", f"{one} and {other}", traded)
    if "attention_mask" in golden.sets[0].inputs:
        yield Fault("ignored mask", "attention_mask", ignores_mask=True)
    if biases := sorted(name for name, array in weights.items() if is_bias(name, array)):
        yield Fault("lost bias", "in every layer", without(biases))
    by_layer = {layer: [name for name in biases if name.startswith(layer + ".")] for layer in layers_of(weights)}
    for layer in some(sorted(layer for layer, names in by_layer.items() if names), "bias"):
        yield Fault("lost bias", f"in {layer}", without(by_layer[layer]))
    # A key's bias cancels in the softmax, so to lose it is no fault.
    for name in some([name for name in biases if not re.search(r"\.(key|k_lin|k_proj)\.", name)], "one bias"):
        yield Fault("one lost vector", name, without([name]))


class Subject:
    """A copy of one Artifact, to plant faults in."""

    def __init__(self, artifact: Path, golden: Path, folder: Path) -> None:
        self.golden, self.weights = Golden.open(golden), read_archive(artifact / WEIGHTS_FILE)
        self._true, self._copy = Module(artifact), shutil.copytree(artifact, folder, copy_function=shutil.copyfile)

    def verdict(self, fault: Fault) -> Verdict:
        module = self._true
        if fault.weights:
            (self._copy / WEIGHTS_FILE).unlink()
            write_archive(self._copy / WEIGHTS_FILE, self.weights | fault.weights)
            module = Module(self._copy, verify=False)

        def call(entry_point: str, inputs: Arrays) -> Arrays:
            outputs = module._call(entry_point, unmasked(inputs) if fault.ignores_mask else inputs)
            return {name: (fault.outputs or np.asarray)(array) for name, array in outputs.items()}

        if not self.golden.signature.generation:
            return check(call, self.golden)
        generator = (Unmasked if fault.ignores_mask else Stepped)(CompiledDecoder(module.signature, call))
        return check_generation(generator, self.golden)[0]

    def smallest(self, spoil: Callable[[float], Spoil]) -> float:
        """Of the sizes that are caught."""
        at = bisect.bisect(SIZES, False, key=lambda size: bool(self.verdict(Fault("", "", outputs=spoil(size))).fault))
        return [*SIZES, 1.0][at]


def measure(model: str, precision: str) -> dict[str, Any]:
    engines = ["iree", "ort", "torch"]
    cases, settings = parse_options(model, {"precision": precision, **MODELS.get(model, {})})
    with open_run(replace(settings, engines=tuple(engines))) as run, tempfile.TemporaryDirectory() as scratch:
        (candidates,) = qualify_all(run, cases, None)
        row: dict[str, Any] = {"model": model, "precision": precision, "true": {}, "faults": []}
        for name, candidate in candidates.items():
            result = candidate.result
            rejected = [note for note in result.notes if "gave wrong numbers" in note]
            figures = {"error": result.check.relative_error, "bound": result.check.bound} if result.check else {}
            row["true"][name] = {"outcome": result.outcome, "why": result.error, "rejected": rejected, **figures}
        ours = candidates["iree"]
        if not ours.folder or not ours.build:
            return row
        subject = Subject(ours.folder, ours.build.golden, Path(scratch, "artifact"))
        for fault in faults_in(subject.weights, subject.golden, model):
            verdict = subject.verdict(fault)
            found = {"caught": bool(verdict.fault), "error": verdict.check.relative_error}
            row["faults"].append({"kind": fault.kind, "place": fault.place, **found})
        return row | {"smallest": {"scale": subject.smallest(scaling), "noise": subject.smallest(noisy)}}


def report(rows: list[dict[str, Any]]) -> None:
    groups = {name: own for name in PRECISIONS if (own := [row for row in rows if row["precision"] == name])}

    def line(title: str, cell: Callable[[list[dict[str, Any]]], str]) -> None:
        print("|", " | ".join([title, *map(cell, groups.values())]), "|")

    def caught(own: list[dict[str, Any]], *kinds: str) -> str:
        found = [fault["caught"] for row in own for fault in row["faults"] if fault["kind"] in kinds]
        share = f" = {sum(found) / len(found):.1%}" if len(kinds) > 1 and found else ""
        return f"{sum(found)} of {len(found)}{share}"

    def true(own: list[dict[str, Any]], outcome: str) -> str:
        ran = [each for row in own for each in row["true"].values() if each["outcome"] in ("ok", "unproven", "wrong")]
        return f"{sum(each['outcome'] == outcome for each in ran)} of {len(ran)}"

    def rejected(own: list[dict[str, Any]]) -> str:
        return str(sum(len(each["rejected"]) for row in own for each in row["true"].values()))

    def smallest(own: list[dict[str, Any]], kind: str) -> str:
        sizes = [100 * row["smallest"][kind] for row in own if "smallest" in row]
        return f"{statistics.median_high(sizes):.2g}%, {max(sizes):.2g}%"

    print("|", " | ".join(["", *groups]), "|\n|---|" + "---:|" * len(groups))
    for kind in KINDS:
        line(kind, lambda own, kind=kind: caught(own, kind))
    line("**all caught**", lambda own: caught(own, *KINDS))
    line("true models called `wrong`", lambda own: true(own, "wrong"))
    line("rivals' variants passed over as `wrong`", rejected)
    line("true models unproven", lambda own: true(own, "unproven"))
    line("one bias vector lost", lambda own: caught(own, "one lost vector"))
    line("smallest scale: median model, worst", lambda own: smallest(own, "scale"))
    line("smallest random error: median model, worst", lambda own: smallest(own, "noise"))
    for row in rows:
        where = f"{row['model']}, {row['precision']}"
        for engine, each in row["true"].items():
            for remark in [*[f"{each['outcome']}: {each['why']}"] * (each["outcome"] != "ok"), *each["rejected"]]:
                print(f"{where}, {engine}: {remark[:400]}")
        for fault in (each for each in row["faults"] if not each["caught"] and each["kind"] in KINDS):
            errors = f"error {fault['error']:.1e}, and {row['true']['iree']['error']:.1e} without it"
            print(f"{where}: missed {fault['kind']}, {fault['place']}; {errors}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--precision", default=",".join(PRECISIONS))
    parser.add_argument("--rows", type=Path, help="a file of JSON lines, one for each model and precision")
    given = parser.parse_args()
    rows = (
        [json.loads(line) for line in given.rows.read_text().splitlines()] if given.rows and given.rows.exists() else []
    )
    for precision in given.precision.split(","):
        for model in given.models:
            if not any((row["model"], row["precision"]) == (model, precision) for row in rows):
                rows.append(measure(model, precision))
                if given.rows:
                    with given.rows.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    report(rows)


if __name__ == "__main__":
    main()
