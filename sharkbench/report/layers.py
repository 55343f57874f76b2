"""Writes many layers' names briefly, as in encoder.{0-5}.attention.{query,key}."""

from sharkbench.text import some_of

MAX_NAMES = 2


def short_list(layers: list[str]) -> str:
    names = [tuple(layer.split(".")) for layer in layers]
    for position in range(max(map(len, names))):
        groups: dict[tuple[tuple[str, ...], tuple[str, ...], int], list[str]] = {}
        for name in names:
            key = (name[:position], name[position + 1 :], len(name))
            groups.setdefault(key, []).extend(name[position : position + 1])
        names = [(*before, *_alternatives(parts), *after) for (before, after, _), parts in groups.items()]
    return some_of([".".join(name) for name in names], MAX_NAMES)


def _alternatives(parts: list[str]) -> list[str]:
    if len(parts) < 2:
        return parts
    is_run = parts[0].isdecimal() and parts == [str(int(parts[0]) + step) for step in range(len(parts))]
    return [f"{{{parts[0]}-{parts[-1]}}}" if is_run else f"{{{','.join(parts)}}}"]
