"""The inputs on which a forward pass is calibrated."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from torch import Tensor

from sharkbench.core.signature import Arrays
from sharkbench.core.tasks import KINDS, PAIRED_TASKS, TEXT
from sharkbench.errors import RequestError
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.postprocessing.base import PostprocessOptions
from sharkbench.processing.prediction import Predictor
from sharkbench.processing.preparation import kind_of
from sharkbench.workloads.calibration import Pass
from sharkbench.workloads.workload import Entry, Workload

# Past those that the check draws.
FIRST_DRAW, DRAWS = 100, 4
# For a model that comes with no data. Random tokens lack the punctuation and the special tokens, where outliers are.
SENTENCES = (
    "Thanks!",
    "Where is the nearest station?",
    "The parcel arrived late, and the box was damaged.",
    "I can't believe how good this soup is.",
    "Revenue rose 4.2% to $318 million in the third quarter.",
    "the plot drags , but the music is lovely",
    "Do not take more than two tablets in 24 hours.",
    "Dr. Okafor moved from Lagos to Montreal in 1998.",
    "Error 503: the server is busy. Please try again later.",
    "A dog runs across a snowy field while two children watch",
    "Le train de nuit part à huit heures. Der Zug fährt um acht Uhr ab.",
    "It was neither the best nor the worst of the three, though nobody who saw it would call it dull.",
    "Plants turn light into sugar. They take in carbon dioxide through their leaves, and they give off oxygen.",
    "If the tenant fails to pay rent within ten (10) days, the landlord may end this agreement by written notice.",
    "Honestly? Terrible. We waited an hour, the waiter forgot our drinks, and then they charged us twice.",
    "The home side led 2-0 at half-time; a late penalty and an own goal, however, left the match drawn.",
)


def calibration_passes(workload: Workload, items: Sequence[Item], context: Context) -> list[Pass]:
    """On the user's items. An entry point that gets none of them gets generated inputs, and sample sentences."""
    signature, passes = workload.signature, list[Pass]()
    if not (given := batches_by_entry(workload, items, context)) and items:
        raise RequestError(
            "The model takes none of the rows that it is to be calibrated on. Give rows like its inputs."
        )
    seconds = SENTENCES[::-1] if context.task in PAIRED_TASKS else ()
    samples = [Item(TEXT, each) for each in SENTENCES]
    samples += [Item(TEXT, first, pair=second) for first, second in zip(SENTENCES[:8], seconds, strict=False)]
    for name, entry in workload.entries.items():
        if not (batches := given.get(name)):
            takes_text = kind_of(signature.entry_points[name]) == TEXT
            batches = batches_by_entry(workload, samples * takes_text, context).get(name, [])
            batches += [entry.drawn(FIRST_DRAW + number) for number in range(1 if batches else DRAWS)]
        passes += [partial(_answers, entry, inputs) for inputs in batches]
    return passes


def batches_by_entry(workload: Workload, items: Sequence[Item], context: Context) -> dict[str, list[Arrays]]:
    """By entry point. What the model cannot take, such as a text beyond a fixed length, is left out."""
    found: dict[str, list[Arrays]] = {}
    if context.task not in PAIRED_TASKS:  # It reads each of a pair's texts by itself.
        items = [own for item in items for own in item.apart()]
    with suppress(RequestError):
        predictor = Predictor(workload.signature.entry_points, context)
        for kind in KINDS:
            pieces = []
            for item in (item for item in items if item.kind == kind):
                with suppress(RequestError):
                    pieces += predictor.pieces(item, PostprocessOptions())[:1]
            for _, name, inputs in predictor.calls(kind, pieces) if pieces else ():
                found.setdefault(name, []).append(inputs)
    return found


def _answers(entry: Entry, inputs: Arrays) -> Tensor:
    outputs = entry.boundary.first_call(*entry.boundary.tensors(inputs))
    floats = (name for name, output in outputs.items() if output.is_floating_point())
    return outputs[min(floats, key=lambda name: "logits" not in name)]
