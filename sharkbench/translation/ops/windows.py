"""How a window slides over an image, for convolutions and pools."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Ints = list[int] | None


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[Any]
    after: list[Any]

    @staticmethod
    def over(
        sides: Sequence[Any],
        kernel_shape: Sequence[int],
        strides: Ints = None,
        dilations: Ints = None,
        pads: Ints = None,
        auto_pad: str = "NOTSET",
    ) -> "Window":
        rank = len(sides)
        pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
        window = Window(list(kernel_shape), strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
        if not auto_pad.startswith("SAME"):
            return window
        axes = zip(sides, window.spans, window.strides, strict=True)
        totals = [torch.sym_max(span - 1 - ((side - 1) % step if step > 1 else 0), 0) for side, span, step in axes]
        return Window(window.kernel, window.strides, window.dilations, *halves(totals, auto_pad == "SAME_UPPER"))

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_symmetric(self) -> bool:
        return all(isinstance(each, int) for each in self.before + self.after) and self.before == self.after

    def counts(self, sides: Sequence[Any], ceil_mode: int = 0) -> list[Any]:
        """Of its places along each axis. None of them starts in the padding after the image."""
        found = []
        for side, span, step, before, after in zip(
            sides, self.spans, self.strides, self.before, self.after, strict=True
        ):
            count = (side + before + after - span + (step - 1) * ceil_mode) // step + 1
            found.append(torch.sym_min(count, (side + before - 1) // step + 1) if ceil_mode else count)
        return found

    def overhang(self, sides: Sequence[Any], ceil_mode: int) -> list[Any]:
        """How far its last place reaches beyond the padding."""
        ends = zip(self.counts(sides, ceil_mode), self.strides, self.spans, sides, self.before, self.after, strict=True)
        return [
            torch.sym_max((count - 1) * step + span - side - before - after, 0) if ceil_mode else 0
            for count, step, span, side, before, after in ends
        ]

    def taps(self, padded: Tensor, counts: Sequence[Any]) -> Iterator[Tensor]:
        """What each of its taps sees."""
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            cuts: Any = (slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes)
            yield padded[..., *cuts]


def halves(totals: Sequence[Any], is_more_after: bool) -> tuple[list[Any], list[Any]]:
    less, more = [each // 2 for each in totals], [each - each // 2 for each in totals]
    return (less, more) if is_more_after else (more, less)


def padded(x: Tensor, before: Sequence[Any], after: Sequence[Any], fill: float = 0) -> Tensor:
    """Its last axes."""
    amounts = [each for pair in zip(before[::-1], after[::-1], strict=True) for each in pair]
    return x if all(isinstance(each, int) and not each for each in amounts) else F.pad(x, amounts, value=fill)
