"""Any engine's forward pass, on a user's items."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays, Call, Signature
from sharkbench.core.tasks import TEXT
from sharkbench.measure.likelihood import likelihood
from sharkbench.processing.context import Context
from sharkbench.processing.items import Item
from sharkbench.processing.postprocessing.base import PostprocessOptions
from sharkbench.processing.prediction import Predictor


class ForwardServing:
    def __init__(self, call: Call, signature: Signature, context: Context, options: dict[str, Any]) -> None:
        self._call, self._options = call, PostprocessOptions(**options)
        self._predictor = Predictor(signature.entry_points, context)

    def answers(self, items: Sequence[Item]) -> list[dict[str, Any]]:
        return self._predictor.answer(self._call, list(items), self._options, warns=False)

    def likelihoods(self, items: Sequence[Item]) -> list[dict[str, Any]]:
        pieces, found = {at: self._predictor.pieces(item, self._options) for at, item in enumerate(items)}, {}
        for number, (piece,) in self._predictor.run(self._call, TEXT, pieces):
            ids = piece.inputs["input_ids"]
            found[number] = likelihood(piece.outputs["logits"][: len(ids) - 1], ids[1:], piece.facts["cut_tokens"])
        return [found[number] for number in range(len(items))]

    def request(self, items: Sequence[Item], new_tokens: int | None) -> Callable[[], object]:
        pieces = [piece for item in items for piece in self._predictor.pieces(item, self._options)]
        calls = [(name, inputs) for _, name, inputs in self._predictor.calls(items[0].kind, pieces)]
        return partial(_call_all, self._call, calls)


def _call_all(call: Call, calls: list[tuple[str, Arrays]]) -> list[dict[str, np.ndarray]]:
    return [call(*each) for each in calls]
