"""A reproducer's shell scripts, which need only IREE's own tools."""

import json
import math
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np

from sharkbench.core.archive import SCOPE, WEIGHTS_FILE
from sharkbench.core.golden import Miss
from sharkbench.core.manifest import MODULE_FILE, Manifest
from sharkbench.core.signature import Signature
from sharkbench.errors import MEMORY, NO_OUTPUT, TIME, is_crash
from sharkbench.errors.symptom import telling_piece
from sharkbench.measure.replay import Replay
from sharkbench.reproducers.calling import ToolCall, driver_of, tolerance
from sharkbench.reproducers.document import BASELINE_FOLDER, DOCUMENT_FILE, RUN_SCRIPT, Reproducer
from sharkbench.runtime.device import runtime_flags
from sharkbench.runtime.scalars import to_number
from sharkbench.scenarios import replay_in, tool_calls_in
from sharkbench.toolchains.runtime import BENCHMARK_TOOL, RUN_TOOL

REPLAY_SCRIPT, CALLS_FILE, EXPECTED_FILE = "replay.py", "calls.npz", "expected.bin"
COMPARING_BYTES = f'cmp {EXPECTED_FILE} "$work/got.bin" >&2\ncase $? in 0) exit 0 ;; 1) exit 1 ;; *) exit 125 ;; esac\n'
MODULE = f'"$work/{MODULE_FILE}"'
NO_MEMORY = "bad_alloc|out of memory|allocation failed|cannot allocate|MemoryError|RESOURCE_EXHAUSTED"
PYTHON = '"${PYTHON:-python3}"'
OPENING = """#!/bin/sh
# Exits 1 if the failure shows, 0 if all is well, and 125 if something else goes wrong.
# IREE's tools are taken from the folder $IREE_TOOLS, or else from the PATH.
if [ -n "${IREE_TOOLS:-}" ]; then
    IREE_TOOLS=$(cd "$IREE_TOOLS" && pwd) || exit 125
    PATH=$IREE_TOOLS:$PATH
fi
cd "$(dirname "$0")" && work=$(mktemp -d) || exit 125
trap 'rm -rf "$work"' EXIT

step() {
    "$@" >"$work/log" 2>&1
    status=$?
    cat "$work/log" >&2
    case $status in 126 | 127) exit 125 ;; esac
    return $status
}
"""
BISECTING = f"""#!/bin/sh
# For git bisect run. It exits 0 for a good commit, 1 for a bad one, and 125 for one that cannot be judged:
#     IREE_TOOLS=../build/tools git bisect run /path/to/bisect.sh cmake --build ../build
# Its arguments are the command that builds the tools.
if [ $# -gt 0 ]; then
    "$@" || exit 125
fi
sh "$(dirname "$0")/{RUN_SCRIPT}"
case $? in 0) exit 0 ;; 1) exit 1 ;; *) exit 125 ;; esac
"""
BEFORE_IREE = """#!/bin/sh
# The failure comes before IREE, so only sharkbench shows it.
work=$(mktemp -d) || exit 125
trap 'rm -rf "$work"' EXIT
{again} 2>"$work/log"
status=$?
cat "$work/log" >&2
# A night counts a refusal as a failure.
[ $status -eq 2 ] && grep -qF -- {piece} "$work/log" && exit 1
[ $status -le 1 ] || exit 125
# With a fallback the command succeeds, and its Result still names a reproducer.
found=$(sed -n 's/^ *"reproducer": "\\(.*\\)",*$/\\1/p' "$work/results.json") || exit 125
[ $status -eq 0 ] && [ -z "$found" ] && exit 0
grep -qF -- {symptom} "$found/{document}" && exit 1
exit 125
"""
RACING = """
time_of() {{
    "$@" --benchmark_format=csv --time_unit=us | awk -F, '/^"BM_/ {{ printf "%f ", $3 }}'
}}
race() {{
    name=$1
    shift
    for round in 1 2 3 4 5 6 7; do
        time_of "$work/baseline" --module={baseline}/{module_file} --parameters={scope}={baseline}/{weights} "$@"
        time_of {tool} --module={module} --parameters={scope}={weights} "$@"
        echo
    done | awk 'NF == 2 {{ print $2 / $1 }}' | sort -n >"$work/ratios"
    [ "$(wc -l <"$work/ratios")" -eq 7 ] || exit 125
    printf '%s takes ' "$name"
    awk 'NR == 4 {{ printf "%.2f times as long as the baseline.\\n", $1; exit $1 >= {limit:.3f} }}' "$work/ratios" ||
        exit 1
}}
# A module runs only on the runtime of its own release.
cp {baseline}/{tool} "$work/baseline" && chmod +x "$work/baseline" || exit 125
"""


def run_script(folder: Path, reproducer: Reproducer, log: str) -> str:
    """It adds to `folder` what the script needs besides the Artifact."""
    if reproducer.kind == "frontend":
        files = '-o "$work/artifact" --json "$work/results.json"'
        again = f"{reproducer.command} {files}" if reproducer.command else "exit 125"
        again = 'cd "$(dirname "$0")" && ' * any(folder.glob("*.py")) + again  # It may bring its own model.
        symptom = shlex.quote(f'"symptom": {json.dumps(reproducer.symptom)}')
        piece = shlex.quote(telling_piece(reproducer.error) or reproducer.symptom)
        return BEFORE_IREE.format(again=again, symptom=symptom, piece=piece, document=DOCUMENT_FILE)
    compiling = f"{_lines('iree-compile', str(reproducer.mlir), *reproducer.flags)} \\\n    -o {MODULE}"
    if reproducer.kind == "compile":
        piece = telling_piece(reproducer.error)
        verdict = f"{_same_failure(reproducer, piece if piece in log else '')} && exit 1\nexit 125\n"
        return f"{OPENING}\n{_step(reproducer)} {compiling} && [ -s {MODULE} ] && exit 0\n{verdict}"
    building = f"step {compiling}" if reproducer.mlir else f"cp {MODULE_FILE} {MODULE}"
    return f"{OPENING}\n{building} || exit 125\n{_running(folder, reproducer)}"


def _running(folder: Path, reproducer: Reproducer) -> str:
    signature, driver, threads = Manifest.open(folder).signature, driver_of(folder), runtime_flags(reproducer.threads)
    if reproducer.kind == "slowdown":
        return _racing(folder, driver, threads, math.sqrt(reproducer.slowdown or 1))
    step, miss = _step(reproducer), reproducer.miss
    if reproducer.kind == "wrong" and not miss:
        return 'echo "No single output is off, so only sharkbench bench shows this failure." >&2\nexit 125\n'
    # Only a comparison prints FAILED.
    shows = 'grep -qF "[FAILED]" "$work/log"' if miss else _same_failure(reproducer, _status_code(reproducer.error))
    verdict, calls = f"{shows} && exit 1\nexit 125\n", ToolCall.all_in(folder, miss)

    def command(call: ToolCall) -> str:
        words = _lines(*call.arguments(), *threads, "--output_max_element_count=8")
        return f"{step} {RUN_TOOL} --module={MODULE} {words}"

    if not signature.state:  # IREE's tools forget it between calls.
        if not miss or (call := calls[0]).can_compare:
            return " &&\n".join(map(command, calls)) + f" && exit 0\n{verdict}"
        if call.expected.dtype.kind in "biu" and miss.output not in signature.scalars:
            call.expected.tofile(folder / EXPECTED_FILE)
            outputs = " ".join("--output=" + '@"$work/got.bin"' * (name == miss.output) for name in call.outputs)
            return f"{command(call)} \\\n    {outputs} || exit 125\n{COMPARING_BYTES}"
    last = Miss(0, list(calls[0].golden.sets[0].outputs)[-1], step=-1)
    _write_calls(folder, signature, replay_in(folder, miss or last), miss)
    ready = f'step {PYTHON} -c "import iree.runtime" || exit 125'
    return f"{ready}\n{step} {PYTHON} {REPLAY_SCRIPT} {MODULE} {driver} && exit 0\n{verdict}"


def _racing(folder: Path, driver: str, threads: list[str], limit: float) -> str:
    """If the whole has lost a share of its time, one of its entry points has lost at least that."""
    names = {"baseline": BASELINE_FOLDER, "tool": BENCHMARK_TOOL, "scope": SCOPE, "weights": WEIGHTS_FILE}
    script = RACING.format(**names, module=MODULE, module_file=MODULE_FILE, limit=limit)
    for name, words in tool_calls_in(folder, driver).items():
        own = [word for word in words if not word.startswith(("--module=", "--parameters="))]
        script += f"race {_lines(name, *own, *threads)}\n"
    return script


def _write_calls(folder: Path, signature: Signature, replay: Replay, miss: Miss | None) -> None:
    arrays = {
        f"call{number}_{position}": np.array(to_number(array)) if name in signature.scalars else array
        for number, (_, inputs) in enumerate(replay.calls)
        for position, (name, array) in enumerate(inputs.items())
    }
    by_value = (
        f"call{number}_{position}"
        for number, (_, inputs) in enumerate(replay.calls)
        for position, name in enumerate(inputs)
        if name in signature.scalars
    )
    arrays["scalars"] = np.array(list(by_value), str)
    if miss:
        names = [spec.name for spec in signature.call_of(replay.calls[-1][0]).outputs]
        arrays |= {"output": np.array(names.index(replay.output)), "expected": replay.reference}
        arrays |= {
            name: each for name in ("rows", "columns", "sketch_weights") if (each := getattr(replay, name)) is not None
        }
        arrays["tolerance"] = np.array(tolerance(replay, miss))
    np.savez(folder / CALLS_FILE, functions=[name for name, _ in replay.calls], **arrays)  # type: ignore[arg-type]
    shutil.copyfile(Path(__file__).with_name(REPLAY_SCRIPT), folder / REPLAY_SCRIPT)


def _step(reproducer: Reproducer) -> str:
    """With the limit that was met."""
    limit = math.ceil(reproducer.limit or 0)
    prefixes = {TIME: f"step timeout {limit}", MEMORY: f"step sh -c 'ulimit -d {limit // 1024} && exec \"$@\"' sh"}
    return prefixes.get(reproducer.ending or "", "step") if limit else "step"


def _status_code(error: str) -> str:
    """The runtime's tools word an error differently from its bindings, but name the same code."""
    return next(iter(re.findall(r"\b[A-Z][A-Z_]{5,};", error)), "")


def _same_failure(reproducer: Reproducer, piece: str) -> str:
    """`piece` is what the tool prints for it, if that is known."""
    if reproducer.ending == TIME:
        return '[ "$status" -eq 124 ]'
    if reproducer.ending == MEMORY:
        # A failed allocation is reported, or else it crashes the tool.
        return f'{{ grep -qiE {shlex.quote(NO_MEMORY)} "$work/log" || {_ended_by("SIGABRT", "SIGSEGV")}; }}'
    if is_crash(reproducer.ending):
        ended = _ended_by(str(reproducer.ending))
        _, has_frame, frame = reproducer.symptom.partition(", in mlir::")
        # A crash may be too bad to print where it was.
        there = f'{{ ! grep -qF mlir:: "$work/log" || grep -qF {shlex.quote(f"mlir::{frame}")} "$work/log"; }}'
        return f"{ended} && {there}" if has_frame else ended
    if reproducer.ending == NO_OUTPUT:
        return '[ "$status" -eq 0 ]'
    if piece:
        return f'grep -qF -- {shlex.quote(piece)} "$work/log"'
    return '[ "$status" -ne 0 ] && [ "$status" -lt 128 ]'


def _ended_by(*names: str) -> str:
    """The shell gives 128 plus a signal's number, and the Python wrappers of IREE's wheels 256 minus it."""
    numbers = [signal.Signals[name] for name in names]
    statuses = " | ".join(f"{128 + number} | {256 - number}" for number in numbers)
    return f"case $status in {statuses}) true ;; *) false ;; esac"


def _lines(*words: str) -> str:
    return " \\\n    ".join(map(shlex.quote, words))
