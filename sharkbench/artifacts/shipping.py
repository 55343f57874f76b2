"""What an Artifact may say of the user's data and folders, since it travels."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sharkbench.core.case import Case, local_path
from sharkbench.core.golden import Golden, GoldenSet
from sharkbench.scenarios import scenario_of

# The folders of an absolute path, as a traceback names them.
FOLDERS = re.compile(r"""(?<=")/[^"\n]*/(?=[^"/\n]*")|(?<![\w./:])~?/(?:[^\s/'"]+/)+""")
# With real texts, images or recordings, the last sets of each entry point are generated.
GENERATED_SETS = 2


def public_case(case: Case) -> Case:
    """Redacted, and with local files known by their last names. Its id stays the same."""
    adapter = case.ip_adapter and _last_name(case.ip_adapter)
    return replace(case.redacted(), model=_last_name(case.model), ip_adapter=adapter).standing_for(case)


def public_notes(notes: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(FOLDERS.sub("", note) for note in notes))


def write_public_golden(golden: Golden, case: Case, folder: Path) -> Golden:
    if case.private_values and not (golden.withheld or any(each.private for each in golden.sets)):
        sets = [replace(each, private=not _was_generated(golden, each, case)) for each in golden.sets]
        golden = replace(golden, sets=sets)
    return golden.write_public(folder)


def _last_name(model: str) -> str:
    """It stays a path, so that it is never taken for a model of the Hub or of a tank."""
    if not (path := local_path(model)):
        return model
    return f"./{path.resolve().name}" + (f":{model.rpartition(':')[2]}" if ".py:" in model else "")


def _was_generated(golden: Golden, golden_set: GoldenSet, case: Case) -> bool:
    """For a Golden that was stored before sets were marked. The user's come first."""
    own = [each for each in golden.sets if each.entry_point == golden_set.entry_point]
    if case.items or not scenario_of(golden.signature).varies_inputs:
        return golden_set in own[1:][-GENERATED_SETS:]
    # The other sets of --inputs are drawn anew, or else are the given arrays, resized or changed by up to 1%.
    pairs = [(golden.array(file), golden.array(own[0].inputs[name])) for name, file in golden_set.inputs.items()]
    return all(one.shape == given.shape for one, given in pairs) and not all(
        np.allclose(one, given, rtol=0.02, atol=0) for one, given in pairs
    )
