"""Groups failures by cause, and steers away from programs that would only show a known one again."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sharkbench.errors import MEMORY, TIME, is_crash
from sharkbench.errors.symptom import WRONG_NUMBERS, are_alike
from sharkbench.fuzzing.findings import FuzzFinding, Trigger
from sharkbench.sources.fuzz.program import FuzzProgram

# Some always get through, since a fault may be mended, or hide another.
MAX_SKIPPED = 0.95
Match = tuple[FuzzFinding, Trigger]


def says_little(symptom: str, ending: str | None) -> bool:
    """Whether many causes have this symptom."""
    return symptom == WRONG_NUMBERS or ending in (TIME, MEMORY) or (is_crash(ending) and ", in " not in symptom)


def cause_of(stage: str, symptom: str, ending: str | None, reduced: FuzzProgram) -> str:
    """The symptom, and where that says little, the ops that are left and what is unusual about their tensors."""
    ops = ", ".join(sorted({each.op for each in reduced.statements}))
    traits = ", ".join(sorted({trait for each in reduced.statements for trait in each.traits}))
    unusual = f" ({traits})" * bool(traits)
    if not says_little(symptom, ending):
        return symptom + unusual * (stage == "lower")  # IREE may lack an op for one type alone.
    what = "Wrong numbers" if symptom == WRONG_NUMBERS else f"{re.split('[.:]', symptom)[0]},"
    return f"{what} from {ops}{unusual}"


@dataclass(frozen=True)
class Known:
    findings: tuple[FuzzFinding, ...]

    def triggered_by(self, program: FuzzProgram) -> Iterator[Match]:
        features = program.features
        return ((own, each) for own in self.findings for each in own.triggers if features.issuperset(each.features))

    def skips(self, name: str, program: FuzzProgram) -> bool:
        """As often as programs with such features have failed. So a trigger that is too broad soon stops steering."""
        rates = (each.hits / (each.hits + each.passes) for _, each in self.triggered_by(program))
        return random.Random(name).random() < min(max(rates, default=0), MAX_SKIPPED)

    def explaining(self, symptom: str, program: FuzzProgram) -> Match | None:
        return next((match for match in self.triggered_by(program) if are_alike(match[0].symptom, symptom)), None)

    def with_cause(self, stage: str, cause: str) -> FuzzFinding | None:
        return next((each for each in self.findings if (each.stage, each.cause) == (stage, cause)), None)
