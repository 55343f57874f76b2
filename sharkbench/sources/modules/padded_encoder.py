"""nn.TransformerEncoder drops padding by way of nested tensors, which no graph can hold. This does it with a mask."""

import torch
from torch import Tensor, nn


def drops_padding(module: nn.Module) -> bool:
    is_on = torch.backends.mha.get_fastpath_enabled() and getattr(module, "use_nested_tensor", False)
    return isinstance(module, nn.TransformerEncoder) and is_on


def mask_padding(encoder: nn.Module) -> None:
    """In place. A subclass keeps its own `forward`, and reaches ours where it calls PyTorch's."""
    kind = type(encoder)
    bases = (MaskedEncoder,) if kind is nn.TransformerEncoder else (kind, MaskedEncoder)
    encoder.__class__ = type(kind.__name__, bases, {"__module__": kind.__module__})


class MaskedEncoder(nn.TransformerEncoder):
    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        if src_key_padding_mask is None or mask is not None or src.dim() != 3:
            return super().forward(src, mask, src_key_padding_mask, is_causal)
        is_padding = src_key_padding_mask != 0 if src_key_padding_mask.is_floating_point() else src_key_padding_mask
        # A nested row is cut to its number of real tokens.
        is_dropped = torch.arange(src.shape[1], device=src.device) >= (~is_padding).sum(1, keepdim=True)
        if not self.mask_check:
            hidden = is_dropped
        else:  # Nothing is dropped unless all padding is on the right.
            is_dropped = is_dropped & (is_dropped == is_padding).all()
            hidden = src_key_padding_mask
            if hidden.is_floating_point():
                hidden = hidden.masked_fill(is_dropped, -torch.inf)
        for layer in self.layers:
            src = layer(src, src_key_padding_mask=hidden, is_causal=bool(is_causal))
        src = src.masked_fill(is_dropped.unsqueeze(-1), 0)
        return src if self.norm is None else self.norm(src)
