"""Made-up histories for the site's tests."""

from dataclasses import replace
from types import SimpleNamespace

from sharkbench.core.case import Case
from sharkbench.core.result import Check
from sharkbench.suite.night import Finding
from tests.nights import made_up, record_judged, with_reproducer

HOSTILE = '=cmd|"><img src=x onerror=alert(1)>`[red]\x1b[2J\uffff]]>'
FLAG = "--iree-opt-level=O2"
WRONG = "Output logits is 1.5 at [0, 3], where the reference is 1.2; its error is 2.3e-01 as a whole."
FILLED = Case("vit", task="image-classification", batch_size=2, height=32, width=32, recipe="stock")


def passing(name, dispatches=50, ratio=None, verdict="equal", **case):
    signals = {"module_bytes": dispatches * 1000, "relative_error": 1e-6, "compile_s": 1.5}
    outcome = made_up(name, ratio=ratio, verdict=verdict, case=case, dispatches=dispatches, **signals)
    details = {"task": "fill-mask", "shape": "batch 2, length 16", "flags": ["--iree-hal-target-device=local"]}
    return outcome.updated(
        result=replace(outcome.result, details=details, compile_s=9.0),
        filled=replace(outcome.planned.case, task="fill-mask", batch_size=2, seq_len=16),
        artifact={"module.vmfb": ("0" * 64, 0)},
    )


def troubled(history):
    """Four nights of one suite. The last has a failure, wrong numbers and a slowdown, and the second had a crash."""

    def night(day, bert, vit, llama, hostile, **fields):
        known = with_reproducer(history, made_up("dbrx", "failed"))
        outcomes = [bert, vit, llama, hostile, known, made_up("bert", case={"target": "vulkan"})]
        return record_judged(history, day, outcomes, ["dbrx"], version=f"3.{11 + day}.0", **fields)

    crash = with_reproducer(history, made_up("llama", "failed", error="It crashed in a pass."), "# The crash")
    wrong = made_up("vit", "wrong", error=WRONG, relative_error=0.76).updated(filled=FILLED)
    wrong = wrong.updated(
        result=replace(wrong.result, check=Check(0.76, 2, "torch", 3, False)),
        triage=[Finding(kind="locate", text="It begins in encoder.0.")],
    )
    return [
        night(0, passing("bert"), passing("vit"), passing("llama"), made_up(HOSTILE), accept=True),
        night(1, passing("bert", ratio=1.01), passing("vit"), crash, made_up(HOSTILE)),
        night(2, passing("bert", 51, 1.01), passing("vit"), passing("llama"), made_up(HOSTILE)),
        night(
            3,
            passing("bert", 70, 0.8, "slower"),
            with_reproducer(history, wrong),
            passing("llama", 49, 1.2, "faster"),
            made_up(HOSTILE, "failed", error=HOSTILE),
        ),
    ]


def variants(history):
    """One night's runs: on an old release, on a new one that is accepted though it is worse, and with a flag."""
    flagged = {"options": {"iree_flags": [FLAG]}, "series": "flagged", "version": "3.14.0"}
    own = {"iree_flags": (FLAG,)}
    return SimpleNamespace(
        old=record_judged(history, 0, [passing("bert"), passing("vit")], version="3.9.0"),
        new=record_judged(history, 0.1, [passing("bert", 80), passing("vit")], version="3.14.0", accept=True),
        flagged=record_judged(history, 0.2, [passing("bert", 40, **own), passing("vit", **own)], **flagged),
    )


def long(history, runs, steady=1):
    """bert grows in the 10th run, and llama fails in runs 20 to 24. dbrx fails as expected until run 40."""

    def outcomes(run):
        llama = made_up("llama", "failed", error=f"It crashed on night {run}.") if 20 <= run < 25 else passing("llama")
        dbrx = made_up("dbrx", "failed") if run < 40 else passing("dbrx")
        gone = [made_up("gone", "failed", error="It left the suite.")] * (run == 5)
        others = [passing(f"model-{number}") for number in range(steady)]
        return [passing("bert", 50 if run < 10 else 60), llama, dbrx, *gone, *others]

    return [
        record_judged(history, run, outcomes(run), ["dbrx"] * (run < 40), accept=run % 6 == 0) for run in range(runs)
    ]
