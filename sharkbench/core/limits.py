"""How the project and each engine declare what they cannot serve, and an engine its own options."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

SWITCH = ("on", "off")


@dataclass(frozen=True)
class Limit:
    """Applies where each axis in `when` has one of its values. An engine's option is an axis too."""

    when: dict[str, tuple[str, ...]]
    reason: str

    def applies(self, facts: Mapping[str, Collection[str]]) -> bool:
        return all(set(values) & set(facts.get(axis, ())) for axis, values in self.when.items())

    def __str__(self) -> str:
        return " and ".join(f"{axis} {'/'.join(values)}" for axis, values in self.when.items())


def limit(reason: str, options: Mapping[str, str | tuple[str, ...]] = {}, **axes: str | tuple[str, ...]) -> Limit:
    when = {**options, **{axis.replace("_", " "): each for axis, each in axes.items()}}
    return Limit({axis: (each,) if isinstance(each, str) else each for axis, each in when.items()}, reason)


@dataclass(frozen=True)
class EngineOption:
    """The first value is the default, unless `default` explains another."""

    values: tuple[str, ...]
    meaning: str
    default: str | None = None
