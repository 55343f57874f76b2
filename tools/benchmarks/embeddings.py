"""Races `predict` against sentence-transformers' ONNX backend, from texts to embeddings. Use an idle machine.

python -m venv rival && rival/bin/pip install 'sentence-transformers[onnx]<6'
.venv/bin/python tools/benchmarks/embeddings.py SENTENCES.txt rival/bin/python

The rival needs an environment of its own, since its ONNX backend needs Transformers 4. It races as it comes, and with
the graph and the batch size that were fastest in a trial of their own. Both sides' embeddings must agree.
"""

import argparse
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import numpy as np

import sharkbench
from sharkbench.measure.statistics import speedup_of
from sharkbench.report.table import speedup_text

MODEL, TEXTS, ROUNDS = "sentence-transformers/all-MiniLM-L6-v2", 1000, 5
# How many sentences a text has.
SENTENCES = (1, 1, 1, 1, 2, 2, 3, 5, 8)
GRAPHS, BATCH_SIZES, USUAL = ("model", "model_O2", "model_O3"), (4, 8, 16, 32), ("model", 32)
EXPORT = """
import sys, sentence_transformers as st
model = st.SentenceTransformer(sys.argv[1], backend="onnx")
model.save_pretrained(sys.argv[2])
for level in ("O2", "O3"):
    st.export_optimized_onnx_model(model, level, sys.argv[2])
"""
# Each side answers a line of JSON with its seconds, and saves its embeddings.
SERVE = """
import json, sys, time, numpy
texts = json.load(open(sys.argv[1]))
{opening}
for line in sys.stdin:
    count, options = json.loads(line)
    started = time.perf_counter()
    embeddings = encode(texts[:count], **options)
    seconds = time.perf_counter() - started
    numpy.save(sys.argv[2], embeddings)
    print(seconds, flush=True)
"""
OURS = """
import sharkbench
module = sharkbench.load(sys.argv[3])
encode = lambda texts: numpy.stack([each["embedding"] for each in module.predict(text=texts)])
"""
THEIRS = """
import sentence_transformers as st
encode = st.SentenceTransformer(sys.argv[3], backend="onnx", model_kwargs={"file_name": sys.argv[4]}).encode
"""


class Side:
    def __init__(self, python: str, opening: str, scratch: Path, *arguments: object) -> None:
        self.saved = Path(tempfile.mkdtemp(dir=scratch), "embeddings.npy")
        command = [python, "-c", SERVE.format(opening=opening), scratch / "texts.json", self.saved, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(list(map(str, command)), text=True, **pipes)
        self.seconds(32)

    def seconds(self, count: int, **options: int) -> float:
        print(json.dumps([count, options]), file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


def race(sentences: list[str], rival: str, scratch: Path) -> None:
    drawn = random.Random(0)
    texts = [" ".join(drawn.sample(sentences, drawn.choice(SENTENCES))) for _ in range(TEXTS)]
    (scratch / "texts.json").write_text(json.dumps(texts))
    artifact = sharkbench.compile(MODEL, scratch / "artifact")
    tokens = [each["token_count"] for each in sharkbench.load(artifact).predict(text=texts)]
    print(f"{TEXTS} texts of {min(tokens)} to {max(tokens)} tokens, {np.mean(tokens):.0f} on average")
    files = huggingface_hub.snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([rival, "-c", EXPORT, files, scratch / "onnx"], check=True, capture_output=True)

    ours = Side(sys.executable, OURS, scratch, artifact)
    theirs = {graph: Side(rival, THEIRS, scratch, scratch / "onnx", f"onnx/{graph}.onnx") for graph in GRAPHS}
    trial = {
        (graph, size): theirs[graph].seconds(TEXTS, batch_size=size)
        for graph, size in itertools.product(GRAPHS, BATCH_SIZES)
    }
    print("trial:", ", ".join(f"{graph} by {size} {seconds:.2f} s" for (graph, size), seconds in trial.items()))
    entries = [("ours", 0), *dict.fromkeys([USUAL, min(trial, key=trial.__getitem__)])]
    seconds: dict[tuple[str, int], list[float]] = {each: [] for each in entries}
    for number in range(ROUNDS):
        for graph, size in entries[number % len(entries) :] + entries[: number % len(entries)]:
            own = ours.seconds(TEXTS) if graph == "ours" else theirs[graph].seconds(TEXTS, batch_size=size)
            seconds[graph, size].append(own)
    print(f"ours: {TEXTS / np.median(seconds[entries[0]]):.0f} texts/s")
    for graph, size in entries[1:]:
        ratios = [math.log(a / b) for a, b in zip(seconds[graph, size], seconds[entries[0]], strict=True)]
        cosine = np.vecdot(np.load(ours.saved), np.load(theirs[graph].saved)).min()
        print(
            f"{graph} by {size}: {TEXTS / np.median(seconds[graph, size]):.0f} texts/s, and ours is "
            f"{speedup_text(speedup_of(ratios))} as fast; the least cosine is {cosine:.6f}"
        )
        if cosine < 0.999:
            sys.exit("The embeddings differ.")
    for side in (ours, *theirs.values()):
        side.process.communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", type=Path, metavar="SENTENCES.txt", help="One on each line.")
    parser.add_argument("rival", metavar="PYTHON", help="That of the rival's environment.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        race(arguments.sentences.read_text().splitlines(), arguments.rival, Path(scratch))


if __name__ == "__main__":
    main()
