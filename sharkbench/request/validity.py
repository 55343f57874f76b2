"""What may be asked for. The command line and `doctor --support` read these limits, and those of each engine."""

from dataclasses import replace

from sharkbench.core.case import CAPTURES, GPUS, NOT_CUDA, Case, flag_for
from sharkbench.core.limits import Limit, limit
from sharkbench.core.precision import LOW_BITS, precisions_where
from sharkbench.core.tasks import TWO_TOWERS
from sharkbench.engines import engine_named
from sharkbench.errors import RequestError
from sharkbench.machine import cpu
from sharkbench.request.settings import Settings
from sharkbench.scenarios import FORWARD_PASS, SCENARIOS, scenario_of
from sharkbench.tasks import scenario_of_task

PYTORCH, SAVED = "pytorch", ("pt2", "torchscript")
# Whatever no row rules out is valid.
LIMITS = (
    limit("TF32 is a mode of NVIDIA's GPUs. Use --target cuda, or drop --tf32.", option="--tf32", target=NOT_CUDA),
    limit(
        "TF32 only changes fp32 matmuls. Drop --tf32.",
        option="--tf32",
        precision=precisions_where(lambda each: not each.is_full),
    ),
    limit(
        "Only a PyTorch model's layers are rounded to under 8 bits. Use int8, or give the model that it came from.",
        precision=LOW_BITS,
        source=("onnx", *SAVED),
    ),
    limit(
        "Only --capture fx keeps weights of under 8 bits. Use that.",
        precision=LOW_BITS,
        capture=("torchscript", "onnx"),
    ),
    *(each for scenario in SCENARIOS for each in scenario.limits),
    limit("An ONNX graph has one entry point. Use --capture fx.", task="two towers", capture="onnx"),
    limit("An ONNX file cannot be traced. Drop --capture.", source="onnx", capture="torchscript"),
    limit("It works on our CPU kernels. Drop --target.", command=("profile", "tune"), target=GPUS),
    limit(
        "--capture onnx gets none of our kernels. Drop it.", command="tune", capture="onnx", source=(PYTORCH, *SAVED)
    ),
)


def limits_of(name: str) -> list[Limit]:
    """A limit on an engine's options refuses the request. Any other only leaves that engine out."""
    engine = engine_named(name)
    unserved = tuple(each.name for each in SCENARIOS if each.name not in engine.variants)
    lacking = [limit(f"It cannot run {each}. Use another engine, such as torch.", task=each) for each in unserved]
    return [
        each if f"{name}." in str(each) else replace(each, when={"engine": (name,), **each.when})
        for each in (*engine.limits, *lacking)
    ]


def with_own_capture(case: Case, source: str | None) -> Case:
    """A saved graph has been captured already, and the Case says how."""
    return replace(case, capture=source) if source in CAPTURES and case.capture == "fx" else case


def limit_for(case: Case, command: str, source: str | None, engine: str | None = None) -> Limit | None:
    """Before a model is inspected its task may be unknown, so this is asked again afterwards."""
    own = {name: [value] for name, _, value in (each.partition("=") for each in case.engine_options)}
    facts = {
        "command": [command],
        "engine": [engine or ""],
        "source": [source or PYTORCH],
        "target": [case.backend],
        "precision": [case.precision],
        "capture": [case.capture],
        "task": [_scenario_name(case), *["two towers"] * (case.task in TWO_TOWERS)],
        "option": [*map(flag_for, case.changed_fields()), *own],
        "cpu without": cpu.lacking(cpu.LINUX_NAMES),
        **own,
    }
    engines = dict.fromkeys(filter(None, (engine, *(name.partition(".")[0] for name in own))))
    limits = (*LIMITS, *(each for name in engines for each in limits_of(name)))
    return next((each for each in limits if each.applies(facts)), None)


def _scenario_name(case: Case) -> str:
    """Until a model is inspected, only its task may tell that it generates."""
    own = scenario_of(case)
    return (own is FORWARD_PASS and scenario_of_task(case.task)) or own.name


def require_valid(case: Case, command: str, source: str | None, named_engines: tuple[str, ...] = ()) -> None:
    """An engine that was asked for by name is not skipped."""
    for engine in (None, *named_engines):
        if met := limit_for(case, command, source, engine):
            subject = f"The {engine} engine cannot serve this" if engine else f"This cannot be served by {command}"
            raise RequestError(f"{subject}. {met.reason}" if engine or "command" in met.when else met.reason)


def require_inference(case: Case, settings: Settings) -> None:
    if settings.concurrency and case.mode == "train":
        raise RequestError("A training step changes the weights, so it serves one caller. Drop --concurrency.")


def require_used(case: Case, engines: tuple[str, ...], command: str = "") -> None:
    if unused := [option for option in case.engine_options if option.partition(".")[0] not in engines]:
        name = unused[0].partition(".")[0]
        fix = f"Give --engine {name}." if command == "compile" else f"Add {name} to --engines."
        raise RequestError(f"--engine-option {unused[0]} is for an engine that is not run. {fix}")
