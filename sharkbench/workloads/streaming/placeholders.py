"""A placeholder is an fp32 tensor with an address and no memory. Its values come from its backing.

So views, autograd and export treat it as any weight. A read that passes by `Streaming` crashes, and never gives zeros.
"""

import mmap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

# In a matmul, pieces of this many values stay in the last cache, and still pay for the calls.
PIECE = 1 << 21
NO_ACCESS = 0


class Backing(ABC):
    """Holds [..., out, in] as rows of `width` values. If it `is_transposed`, the placeholder is [..., in, out]."""

    height: int
    width: int
    is_transposed = False

    @abstractmethod
    def values(self, view: Tensor) -> Tensor:
        """Of any view of the placeholder."""

    @abstractmethod
    def rows(self, index: Tensor) -> Tensor: ...

    @abstractmethod
    def fill(self, piece: Tensor, rows: slice) -> None:
        """With those rows, in the basis that `into_basis` gives the activations."""

    def into_basis(self, x: Tensor) -> Tensor:
        return x

    def out_of_basis(self, x: Tensor) -> Tensor:
        """The transpose of `into_basis`."""
        return x

    def rows_in(self, view: Tensor) -> range | None:
        """If it is an [out, in] matrix of whole rows."""
        if view.ndim != 2 or view.shape[1] != self.width or not len(view):
            return None
        first, rest = divmod(int(view.storage_offset()), self.width)
        if self.is_transposed:
            fits = view.stride() == (1, self.height) and len(view) == self.height and first % self.height == 0
        else:
            fits = view.stride() == (self.width, 1)
        return range(first, first + len(view)) if fits and not rest else None

    def linear(self, x: Tensor, rows: range) -> Tensor:
        x, result = self.into_basis(x).T, x.new_empty(len(rows), len(x))
        for piece, place in self._pieces(rows):
            torch.mm(piece, x, out=result[place])
        return result.T.contiguous()

    def transposed_linear(self, x: Tensor, rows: range) -> Tensor:
        result = x.new_zeros(len(x), self.width)
        for piece, place in self._pieces(rows):
            result.addmm_(x[:, place], piece)
        return self.out_of_basis(result)

    def _pieces(self, rows: range) -> Iterator[tuple[Tensor, slice]]:
        room = torch.empty(min(max(PIECE // self.width, 1), len(rows)), self.width)
        for start in range(0, len(rows), len(room)):
            own = rows[start : start + len(room)]
            self.fill(piece := room[: len(own)], slice(own.start, own.stop))
            yield piece, slice(start, start + len(own))


@dataclass
class Stored(Backing):
    """The values themselves, contiguous and in any type of float."""

    tensor: Tensor

    def __post_init__(self) -> None:
        (self.height, self.width), self._rows = self.tensor.shape[-2:], self.tensor.flatten(0, -2)

    def values(self, view: Tensor) -> Tensor:
        return same_view(self.tensor, view).float()

    def rows(self, index: Tensor) -> Tensor:
        return self._rows[index].float()

    def fill(self, piece: Tensor, rows: slice) -> None:
        piece.copy_(self._rows[rows])


BACKINGS: WeakKeyDictionary[torch.UntypedStorage, Backing] = WeakKeyDictionary()


def placeholder_for(tensor: Tensor) -> Tensor:
    addresses = mmap.mmap(-1, 4 * tensor.numel(), mmap.MAP_PRIVATE, NO_ACCESS)
    with warnings.catch_warnings(action="ignore"):  # That it cannot be written.
        storage = torch.frombuffer(addresses, dtype=torch.float32).untyped_storage()
    BACKINGS[storage] = Stored(tensor)
    return torch.empty(0, dtype=torch.float32).set_(storage).view(tensor.shape)


def backing_of(value: Any) -> Backing | None:
    is_real = type(value) in (Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return BACKINGS.get(value.untyped_storage()) if is_real and not torch._is_functional_tensor(value) else None


def values_of(tensor: Tensor) -> Tensor:
    """In memory, whether or not it is a view of a placeholder."""
    if not (backing := backing_of(tensor)):
        return tensor
    if tensor.dtype != torch.float32:
        raise RuntimeError(f"A streamed weight cannot be viewed as {tensor.dtype}.")
    return backing.values(tensor)


def same_view(values: Tensor, view: Tensor, start: int = 0) -> Tensor:
    """`values` are those of the placeholder from `start` on."""
    return values.as_strided(view.shape, view.stride(), values.storage_offset() + view.storage_offset() - start)
