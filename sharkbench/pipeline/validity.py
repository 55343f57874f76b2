"""Holds a request against the table of what is valid."""

from dataclasses import replace

from sharkbench.core.case import Case
from sharkbench.core.support import CAPTURES, FUSIONS, Limit, limit_on
from sharkbench.core.tasks import TWO_TOWERS
from sharkbench.errors import RequestError
from sharkbench.machine import cpu
from sharkbench.tasks import always_generates


def with_own_capture(case: Case, source: str | None) -> Case:
    """A saved graph has been captured already, and the Case says how."""
    return replace(case, capture=source) if source in CAPTURES and case.capture == "fx" else case


def limit_for(case: Case, command: str, source: str | None, engine: str | None = None) -> Limit | None:
    """Before a model is inspected its task may be unknown, so this is asked again afterwards."""
    generates = always_generates(case.task) or case.new_tokens
    ort, compiled = case.options_of("ort"), case.options_of("torch-compile")
    options = {
        "--tf32": case.tf32,
        "--dynamic": case.dynamic,
        "a fusion of ort": FUSIONS.keys() & ort.keys(),
        "ort.io_binding": ort.get("io_binding") == "off",
        "a mask format without attention": ort.get("attention") == "off" and ort.get("mask_format", "bias") != "bias",
        "the cuda provider": ort.get("provider") == "cuda",
        "CUDA graphs": compiled.get("cuda_graphs") == "on",
    }
    return limit_on(
        {
            "command": [command],
            "engine": [engine or ""],
            "source": [source or ""],
            "target": [case.backend],
            "precision": [case.precision],
            "capture": [case.capture],
            "task": ["generation"] if generates else ["two towers"] * (case.task in TWO_TOWERS),
            "option": [name for name, is_given in options.items() if is_given],
            "cpu without": cpu.lacking(cpu.LINUX_NAMES),
        }
    )


def require_valid(case: Case, command: str, source: str | None, named_engines: tuple[str, ...] = ()) -> None:
    """An engine that was asked for by name is not skipped."""
    for engine in (None, *named_engines):
        if limit := limit_for(case, command, source, engine):
            subject = f"The {engine} engine cannot serve this" if engine else f"This cannot be served by {command}"
            raise RequestError(f"{subject}. {limit.reason}" if engine or "command" in limit.when else limit.reason)


def require_used(case: Case, engines: tuple[str, ...]) -> None:
    if unused := [option for option in case.engine_options if option.partition(".")[0] not in engines]:
        name = unused[0].partition(".")[0]
        raise RequestError(f"--engine-option {unused[0]} is for an engine that is not run. Add {name} to the engines.")
