"""What the Workloads of all scenarios share. Importing it imports no framework."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import torch


class AnyWorkload(Protocol):
    notes: list[str]

    @property
    def model(self) -> "torch.nn.Module":
        """The module that holds all of the weights."""

    def tensors(self) -> "dict[str, torch.Tensor]": ...
