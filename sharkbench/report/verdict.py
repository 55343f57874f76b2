"""Who won, and the command that writes the winner's files."""

from statistics import geometric_mean

from sharkbench.core.result import Result
from sharkbench.engines import engine_named
from sharkbench.request.commands import LIVE_MODULE_PREFIX, compile_command, options_of
from sharkbench.request.settings import Settings


def ranking(results: list[Result]) -> list[Result]:
    """The timed engines, fastest first, by the same paired ratios that the table shows."""
    timed = [result for result in results if result.latency_ms]
    return sorted(
        timed,
        key=lambda result: -geometric_mean([1, *(each.ratio for each in (result.speedup or {}).values())]),
    )


def verdict(results: list[Result]) -> str | None:
    ranked = ranking(results)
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
    """A sentence and its command, for the fastest engine that builds files."""
    ranked = ranking(results)
    best = next((result for result in ranked if engine_named(result.engine).writes_files), None)
    # Who gave an Artifact has the files, and maybe not the model. No command takes hashes for inputs.
    if best is None or best.compile_s is None or best.case.is_redacted:
        return None
    lead = "" if best is ranked[0] else f"{ranked[0].engine} has no files to write. "
    options = options_of(best)
    if best.model.startswith(LIVE_MODULE_PREFIX):
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        return (
            f"{lead}Write {best.engine}'s files with:",
            f'sharkbench.compile(model, output="artifact"{keywords})',
        )
    return f"{lead}Write {best.engine}'s files with:", f"{compile_command(best.model, options)} -o artifact"
