"""Measures one row of speed.py's tables."""

import json
import math
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import psutil
from speed_report import FILE_TYPES, INT8_RIVAL, OURS, base_name

from sharkbench.builds.build import Placement
from sharkbench.core.manifest import Manifest
from sharkbench.core.signature import FORWARD
from sharkbench.engines import engine_named
from sharkbench.pipeline import intake
from sharkbench.pipeline.bench import bench
from sharkbench.pipeline.qualify import Candidate, qualify
from sharkbench.pipeline.run import Run, open_run
from sharkbench.pipeline.runner import EngineProcess
from sharkbench.profiling.job import machine_limits
from sharkbench.request.settings import parse_one_shape
from sharkbench.scenarios import scenario_of

THREADS = 2
GRAPH_FILE, INPUTS_FILE = "model.onnx", "inputs.npz"
USUAL_GRAPHS = ("plain", "fused")
SHARKBENCH = [sys.executable, "-m", "sharkbench"]
# Prints the peak in KiB after 2 calls and after 20 more. Given the room for an answer: after 2 tokens and 1,000 more.
RUN_ARTIFACT = """
import json, pathlib, sys, numpy, sharkbench
golden, room = pathlib.Path(sys.argv[1], "golden"), int(sys.argv[2])
files = json.loads((golden / "golden.json").read_text())["sets"][0]["inputs"]
module, inputs = sharkbench.load(sys.argv[1]), {name: numpy.load(golden / file) for name, file in files.items()}
for left in (2, 1000 if room else 20):
    while left > 0:
        left -= module.generate(**inputs, max_new_tokens=min(left, room)).shape[1] if room else bool(module(**inputs))
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def request_of(race: dict[str, Any], own: dict[str, Any], scratch: Path) -> Any:
    """`own` has the options of one who takes part."""
    model, options = race["model"], {"threads": THREADS, "engines": "iree", **race["options"], **own}
    if race["arrays"]:
        np.savez(scratch / INPUTS_FILE, **race["arrays"])
        options["inputs"] = str(scratch / INPUTS_FILE)
    if exporter := options.pop("exporter", None):
        if not (folder := scratch / "exported" / exporter).exists():
            script = Path(__file__).with_name("onnx_exports.py")
            subprocess.run([sys.executable, script, model, json.dumps(race["options"]), exporter, folder], check=True)
        model, options = str(folder / GRAPH_FILE), options | {"inputs": str(folder / INPUTS_FILE), "task": None}
    return parse_one_shape("speed.py", model, options)


def measure(race: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """Our default build and its rivals stand in one race, so that every ratio is paired."""
    requests = {name: request_of(race, own, scratch) for name, own in {OURS: {}, **race["against"]}.items()}
    builds, candidates, more = {}, {}, {}
    with open_run(requests[OURS][1]) as run:
        for name, (case, settings) in requests.items():
            if case.id not in builds:
                builds[case.id] = intake.build_from_model(run, *intake.open_models(run, [case], None), Placement())
            candidates[name] = qualify(run, builds[case.id], name, engine_named(*settings.engines))
        if not (ours := candidates[OURS]).process:
            sys.exit(f"{race['name']}: {ours.result.error}")
        if INT8_RIVAL in candidates:
            candidates |= wrong_graphs(run, candidates[INT8_RIVAL])
        for name, each in candidates.items():
            if base_name(name) in FILE_TYPES and each.result.status == "wrong":  # For the same reason as those.
                wrong = as_wrong(run, each, "llama-cpp", each.result.details["graph"])
                candidates[name] = replace(wrong, result=each.result)
        signature = Manifest.open(ours.folder).signature
        before = signature.generation and machine_limits(run).gb_per_s
        results = {name: each.to_json() for name, each in zip(candidates, bench(run, candidates), strict=True)}
        if signature.generation:
            more["gb_per_s"] = mean([before, machine_limits(run).gb_per_s])
            sizes = (math.prod(each.shape) * (2 if "16" in each.dtype else 4) for each in signature.state_specs)
            more["cache_mb"] = sum(sizes) / 1e6
        if race["peaks"]:
            more["peaks_mb"] = peaks_of_artifact(ours.folder, results[OURS]["case"]["new_tokens"])
        if race["sentences"]:
            more["same_labels"] = same_labels(candidates, Path(race["sentences"]).read_text().splitlines())
    return {"results": results, "more": more}


def wrong_graphs(run: Run, rival: Candidate) -> dict[str, Candidate]:
    """ONNX Runtime's usual graphs race even where they are wrong, so that our check wins us no speed-up."""
    graphs = {f"{INT8_RIVAL}, {graph}": as_wrong(run, rival, "ort", graph) for graph in USUAL_GRAPHS}
    return {name: each for name, each in graphs.items() if each.checked.verdict.fault}


def as_wrong(run: Run, rival: Candidate, engine: str, graph: str) -> Candidate:
    """One of the rival's variants, with that status, and yet with a process to race."""
    tiers = engine_named(engine).variants[scenario_of(rival.build.case).name](rival.build)
    prepared = next(each for tier in tiers for each in tier if each.name == graph).prepare()
    process = EngineProcess(run.pool, prepared, run.threads, rival.build.golden)
    checked = process.check()
    found = {"status": "wrong", "check": checked.verdict.check, "details": dict(prepared.details), "notes": []}
    return Candidate(replace(rival.result, **found), prepared.folder, process, checked)


def same_labels(candidates: dict[str, Candidate], sentences: list[str]) -> dict[str, tuple[int, int]]:
    """How many of the sentences each engine labels as our fp32 does, and of how many."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(candidates[OURS].folder / "processor")
    padding = {"padding": "max_length", "max_length": candidates[OURS].result.case.seq_len}
    specs = Manifest.open(candidates[OURS].folder).signature.entry_points[FORWARD].inputs
    encoded = (tokenizer(each, **padding, return_tensors="np", return_token_type_ids=True) for each in sentences)
    inputs = [{spec.name: each[spec.name] for spec in specs} for each in encoded]
    labels = {}
    for name, candidate in candidates.items():
        if candidate.process:
            call = candidate.process.prepared.load(candidate.process.prepared, THREADS)
            labels[name] = np.array([call(FORWARD, each)["logits"].argmax() for each in inputs])
    return {name: (int((own == labels[OURS]).sum()), len(sentences)) for name, own in labels.items()}


def costs(race: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """The time of whole commands from an empty and a warm cache, and the memory to build and to run."""
    model = [race["model"], *(f"--{name.replace('_', '-')}={value}" for name, value in race["options"].items())]
    more = {"help_s": min(seconds("--help") for _ in range(3))}
    more |= {name: seconds("compile-and-bench", *model) for name in ("cold_s", "warm_s")}
    for engine in ("ort", "iree"):
        more[f"{engine}_mb"] = peak_mb(
            "compile", race["model"], f"--engine={engine}", "--rebuild", f"-o{scratch / engine}"
        )
    more["weights_mb"] = sum(Manifest.open(scratch / "iree").weight_bytes.values()) / 1e6
    more["run_mb"] = peaks_of_artifact(scratch / "iree")[-1]
    return {"results": {}, "more": more}


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*SHARKBENCH, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def peak_mb(*arguments: str) -> float:
    """Of all our processes together, with shared pages counted once. Looking slows them, so this is not timed."""
    process = psutil.Popen([*SHARKBENCH, *arguments], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"sharkbench {' '.join(arguments)} failed")
    return peak / 1e6


def peaks_of_artifact(folder: Path, new_tokens: int = 0) -> list[float]:
    printed = subprocess.check_output([sys.executable, "-c", RUN_ARTIFACT, folder, str(new_tokens)])
    return [int(peak) * 1024 / 1e6 for peak in printed.split()]
