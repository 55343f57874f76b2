"""Who won, and the command that writes the winner's files."""

from sharkbench.core.precision import PRECISIONS
from sharkbench.core.result import Result
from sharkbench.engines import engine_named
from sharkbench.measure.ranking import fastest_first, ties_of
from sharkbench.request.commands import LIVE_MODULE_PREFIX, compile_command, options_of
from sharkbench.request.settings import Settings
from sharkbench.scenarios import scenario_of


def verdict(results: list[Result]) -> str | None:
    ranked = fastest_first(results)
    if not ranked:
        return "No engine was timed." if len(results) > 1 else None
    first, *rest = ranked
    if len({result.on_target for result in ranked}) > 1:
        return f"{first.engine} was quickest, but the engines ran on different devices."
    if not rest:
        return f"Only {first.engine} was timed, so there is no comparison." if len(results) > 1 else None
    speedups = {other.engine: (first.speedup or {})[other.engine] for other in rest}
    sets = len(first.latency_ms.samples) if first.latency_ms else 0
    more = f"Give more, as with --processes {max(Settings.processes, 2 * sets)}."
    if any(speedup.low is None for speedup in speedups.values()):
        return f"{first.engine} was quickest, but one process gives no interval: too few sets to tell. {more}"
    beaten = " and ".join(
        f"{each.ratio:.2f} times as fast as {name}" for name, each in speedups.items() if each.is_shown
    )
    unclear = " or ".join(name for name, each in speedups.items() if each.is_too_wide)
    tied = " or ".join(name for name, each in speedups.items() if not (each.is_shown or each.is_too_wide))
    if not (tied or unclear):
        return f"{first.engine} wins: it is {beaten}."
    clauses = [
        unclear and f"there are too few sets to tell {first.engine} from {unclear}",
        tied and f"no difference was shown between {first.engine} and {tied}",
        beaten and f"{first.engine} is {beaten}",
    ]
    sentence = "; ".join(filter(None, clauses))
    return f"{sentence[0].upper()}{sentence[1:]}." + f" {more}" * bool(unclear)


def winners_command(results: list[Result]) -> tuple[str, str] | None:
    """A sentence and its command, for the fastest engine with files. In a lower precision, error breaks a tie."""
    ranked = fastest_first(results)
    if not (writing := [result for result in ranked if engine_named(result.engine).writes_files]):
        return None
    tied = writing[:1] if PRECISIONS[writing[0].precision].is_full else ties_of(writing, lambda result: result.engine)
    best = min(tied, key=lambda result: (result.check and result.check.relative_error) or 0)
    # Who gave an Artifact has the files, and maybe not the model. No command takes hashes for inputs.
    if best.compile_s is None or best.case.is_redacted:
        return None
    lead = "" if writing[0] is ranked[0] else f"{ranked[0].engine} has no files to write. "
    lead += "" if best is writing[0] else f"{best.engine} is as fast as {writing[0].engine}, and nearer to fp32. "
    options = options_of(best)
    lead += scenario_of(best.case).advice(best.case)
    if best.model.startswith(LIVE_MODULE_PREFIX):
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        return (
            f"{lead}Write {best.engine}'s files with:",
            f'sharkbench.compile(model, output="artifact"{keywords})',
        )
    return f"{lead}Write {best.engine}'s files with:", f"{compile_command(best.model, options)} -o artifact"
