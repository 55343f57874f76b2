"""Build folders that misbehave on request, nights that are made up, and commands whose exit status is checked."""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sharkbench.catalog.schema import ExpectedFailure
from sharkbench.core.case import Case
from sharkbench.core.result import Latency, Result, Speedup
from sharkbench.suite.baselines import Baselines
from sharkbench.suite.expectations import Expectations
from sharkbench.suite.history.naming import new_id
from sharkbench.suite.judging import judged
from sharkbench.suite.night import Failure, Night, Outcome, Planned, Race, Request, RuntimeFiles, Signals
from sharkbench.toolchains.compiler import installed_toolchain
from sharkbench.toolchains.runtime import BENCHMARK_TOOL, RUN_TOOL, runtime_tool
from tests.support import run_cli

# sharkbench sends the text, and a reproducer's script names its file.
READING = 'case "$1" in --*) set -- /dev/null "$@";; esac; text=$(cat "$1"); shift; set -- - "$@"'


def invoke(*arguments, status=0, **environment):
    done = run_cli(*arguments, env=os.environ | {name: str(value) for name, value in environment.items()})
    assert done.returncode == status, done.stdout + done.stderr
    return done


def invoke_for_json(folder, *arguments, status=0, **environment):
    """Gives its JSON, with what it printed as `said`; or the error of a bad request."""
    done = invoke(*arguments, "--json", folder / "found.json", status=status, **environment)
    return done.stderr if status == 2 else json.loads((folder / "found.json").read_text()) | {"said": done.stdout}


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def build_folder(folder, faults=None, bindings=False, call_ms=None, flags=""):
    """Overwrites it. `faults` holds shell commands, by a model's width or by a pattern. `call_ms` is made up."""
    shutil.rmtree(folder, ignore_errors=True)
    (tools := folder / "tools").mkdir(parents=True)
    patterns = {f"*,{key}]*" if isinstance(key, int) else key: command for key, command in (faults or {}).items()}
    cases = "".join(f"{pattern}) {command};; " for pattern, command in patterns.items())
    script(
        tools / "iree-compile",
        f'{READING}\ncase "$*" in *--compile-to*) ;; *) case "$text" in {cases} esac;; esac\n'
        f'printf %s "$text" | "{installed_toolchain().executable}" "$@" {flags}',
    )
    for name in (RUN_TOOL, BENCHMARK_TOOL):
        shutil.copy(runtime_tool(name, None), tools)
    if call_ms:
        timed = {"real_time": call_ms, "time_unit": "ms"}
        as_json, as_csv = json.dumps({"benchmarks": [timed, timed]}), f'"BM_made_up",1,{call_ms}'
        script(tools / BENCHMARK_TOOL, f"case \"$*\" in *=csv*) echo '{as_csv}';; *) echo '{as_json}';; esac")
    if bindings:
        (python := folder / "runtime/bindings/python/iree").mkdir(parents=True)
        for name in ("runtime", "_runtime", "_runtime_libs"):
            (python / name).symlink_to(runtime_tool(RUN_TOOL, None).parents[1] / name)
    return folder


def made_up(name, status="ok", stage="compile", error="it broke", ratio=None, verdict="equal", case=None, **signals):
    case = Case(name, **{"recipe": "stock", **(case or {})})
    planned = Planned(
        case=case, names=[name.lower()], label=name, command=f"sharkbench nightly {name} --case {case.id}"
    )
    stage = "check" if status == "wrong" else stage
    fails = status in ("failed", "wrong", "fallback")
    told = {"stage": stage, "error": error} if status not in ("ok", "fallback") else {}
    is_built = status in ("ok", "compiled")
    return Outcome(
        planned=planned,
        result=Result(case, "iree", status.replace("fallback", "ok"), 2, "a CPU", recipe="stock", **told),
        failure=Failure(stage=stage, error=error, is_wrong=status == "wrong", log=f"log: {error}") if fails else None,
        signals=Signals(error=signals.pop("relative_error", None), **signals),
        basis="basis" * is_built,
        race=ratio and Race(verdict=verdict, baseline="earlier", speedup=Speedup(ratio, ratio * 0.98, ratio * 1.02)),
    )


def record(history, day, outcomes, plan=None, shard=None, options=None, **fields):
    started = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)).isoformat(timespec="microseconds")
    defaults = {"machine": "box", "suite": "ours", "series": "one", "finished": started}
    night = Night(
        id=new_id(started),
        started=started,
        request=Request(suite="ours", shard=shard, options=options or {}),
        runtime=RuntimeFiles(version="3.14.0", sha256="0", files={}),
        environment={"cpu": "a CPU"},
        **{"toolchain": {"version": f"3.15.0rc{int(day)}"}, **defaults, **fields},
    )
    history.add(night, [each.planned for each in plan or outcomes], outcomes)
    return night


def record_judged(history, day, outcomes, expected=(), accept=False, **fields):
    """Judges made-up outcomes as a night would, and races them against their baselines. `expected` fail to compile."""
    version = fields.pop("version", f"3.15.0rc{int(day)}")
    baselines = Baselines(history, "box", fields.get("suite", "ours"))
    known = ExpectedFailure(cause="It is known.", stage="compile", fault="iree", error="broke", models=list(expected))

    def filled(outcome):
        race = outcome.race and outcome.race.updated(
            baseline=baselines.run_of(outcome),
            latency_ms=Latency(10 / outcome.race.speedup.ratio, 20, [], []),
            baseline_ms=Latency(10, 20, [], []),
        )
        return outcome.updated(race=race, result=replace(outcome.result, toolchain={"version": version}))

    outcomes = judged(list(map(filled, outcomes)), Expectations(None, [known]), baselines)
    night = record(history, day, outcomes, toolchain={"version": version}, **fields)
    return history.accept(night) if accept else night


def with_reproducer(history, outcome, report="# A report"):
    """Of a public model, and kept by the history."""
    files = {}
    for name, text in {"REPORT.md": report, "run.sh": "exit 1"}.items():
        (path := history.path.with_name(name)).unlink(missing_ok=True)
        path.write_text(text)
        history.blobs.add(path, digest := hashlib.sha256(path.read_bytes()).hexdigest())
        files[name] = (digest, path.stat().st_size)
    return outcome.updated(reproducer=files, result=replace(outcome.result, reproducer="/cache/reproducer"))
