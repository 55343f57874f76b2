"""A Profile as tables, with where the time is lost in words; and the difference between two."""

from collections.abc import Callable, Iterable

from sharkbench.measure.statistics import speedup
from sharkbench.profiling.profile import Dispatch, Profile
from sharkbench.report.layers import short_list
from sharkbench.report.table import NOTHING, Table, speedup_text
from sharkbench.text import counted

MAX_ROWS, MAX_CAUSES = 20, 3
BETWEEN = "between dispatches"
MEASURES = ["calls", "ms", "share", "GFLOP/s", "GB/s", "lost ms"]


def profile_tables(profile: Profile) -> list[Table]:
    limits, shown, rest = profile.limits, profile.dispatches[:MAX_ROWS], profile.dispatches[MAX_ROWS:]
    title = (
        f"{_name(profile)}: {profile.call_ms:.2f} ms a call of {profile.entry_point} "
        f"on {counted(profile.threads, 'thread')}. "
        f"Rates are also shares of the limits, now {limits.gflop_per_s:.0f} GFLOP/s and {limits.gb_per_s:.1f} GB/s."
    )
    dispatches = [
        [each.name.removeprefix(f"{profile.entry_point}$async_"), *_measures(profile, [each]), short_list(each.layers)]
        for each in shown
    ]
    if rest:
        dispatches.append([f"{len(rest)} more, all in --json", *_measures(profile, rest), NOTHING])
    kinds = [[kind, *_measures(profile, group)] for kind, group in profile.by_kind().items()]
    between = f"{profile.between_ms:.2f}"
    kinds.append([BETWEEN, NOTHING, between, f"{profile.between_ms / profile.call_ms:.0%}", *[NOTHING] * 2, between])
    return [
        Table(title, ["dispatch", *MEASURES, "layers"], dispatches),
        Table("By kind", ["kind", *MEASURES], kinds, verdict=_where_time_is_lost(profile)),
    ]


def difference_tables(first: Profile, second: Profile) -> list[Table]:
    """Compares two Profiles by kind and by layer, since their dispatches need not match."""
    kinds = _differences(first, second, lambda dispatch: [dispatch.kind])
    kinds[BETWEEN] = (first.between_ms, second.between_ms)
    layers = _differences(first, second, lambda dispatch: dispatch.layers)
    alike: dict[tuple[float, float], list[str]] = {}
    for layer, times in layers.items():
        alike.setdefault(times, []).append(layer)
    layers = {short_list(names): (a * len(names), b * len(names)) for (a, b), names in alike.items()}

    gain = speedup(*([[[ms]] for ms in profile.rounds] for profile in (second, first)))
    verdict = f"B takes {second.call_ms:.2f} ms and A {first.call_ms:.2f} ms: B is {speedup_text(gain)} as fast. "
    kind, (before, after) = max(kinds.items(), key=lambda item: abs(item[1][1] - item[1][0]))
    doubt = "The interval is too wide to tell." if gain.is_too_wide else "No difference was shown."
    verdict += f"The largest change is in {kind}: {after - before:+.2f} ms." if gain.is_shown else doubt
    header = ["A ms", "B ms", "change ms"]
    return [
        Table(f"A is {_name(first)}, and B is {_name(second)}", ["layers", *header], _rows(layers)[:MAX_ROWS]),
        Table("By kind", ["kind", *header], _rows(kinds), verdict=verdict),
    ]


def _name(profile: Profile) -> str:
    return f"{profile.model} ({profile.recipe})"


def _measures(profile: Profile, group: list[Dispatch]) -> list[str]:
    limits, ms = profile.limits, sum(each.ms for each in group) or 1e-6
    arithmetic, traffic = sum(each.flops for each in group) / ms / 1e6, sum(each.bytes for each in group) / ms / 1e6
    return [
        str(sum(each.calls for each in group)),
        f"{ms:.2f}",
        f"{ms / profile.call_ms:.0%}",
        f"{arithmetic:.0f} {arithmetic / limits.gflop_per_s:4.0%}",
        f"{traffic:.1f} {traffic / limits.gb_per_s:4.0%}",
        f"{sum(each.lost_ms(limits) for each in group):.2f}",
    ]


def _where_time_is_lost(profile: Profile) -> str:
    """The largest gaps to the roofline."""
    limits = profile.limits
    causes = [(profile.between_ms, f"{BETWEEN}, on scheduling, allocation and copies")]
    for kind, group in profile.by_kind().items():
        worst = max(group, key=lambda each: each.lost_ms(limits))
        arithmetic, memory = worst.least_ms(limits)
        reached = max(arithmetic, memory) / (worst.ms or 1e-6)
        limit = f"{reached:.0%} of the {'memory' if memory > arithmetic else 'arithmetic'}"
        cause = f"in {kind}, most of all in {short_list(worst.layers)}, at {limit} limit"
        causes.append((sum(each.lost_ms(limits) for each in group), cause))
    lost = sum(ms for ms, _ in causes)
    lines = [f"  {ms:.2f} ms {cause}" for ms, cause in sorted(causes, reverse=True)[:MAX_CAUSES] if ms]
    return "\n".join(
        [f"{lost:.2f} ms of {profile.call_ms:.2f} is lost, against running at the machine's limits:", *lines]
    )


def _differences(
    first: Profile, second: Profile, keys: Callable[[Dispatch], Iterable[str]]
) -> dict[str, tuple[float, float]]:
    """Both Profiles' times by key. A dispatch's time is shared evenly between its keys."""
    totals: list[dict[str, float]] = [{}, {}]
    for total, profile in zip(totals, (first, second), strict=True):
        for dispatch in profile.dispatches:
            for key in (names := list(keys(dispatch))):
                total[key] = total.get(key, 0.0) + dispatch.ms / len(names)
    return {key: (totals[0].get(key, 0.0), totals[1].get(key, 0.0)) for key in totals[0] | totals[1]}


def _rows(times: dict[str, tuple[float, float]]) -> list[list[str]]:
    largest_first = sorted(times.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    return [
        [name, f"{before:.2f}", f"{after:.2f}", f"{after - before:+.2f}"] for name, (before, after) in largest_first
    ]
