"""How likely a language model finds a text, from which its perplexity follows."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def likelihood(logits: Iterable[np.ndarray], tokens: Iterable[int], cut_tokens: int = 0) -> dict[str, Any]:
    """Each row of logits predicts the token beside it. `loss` is the sum of the negative log-likelihoods."""
    losses = [
        float(np.log(np.exp(row - row.max()).sum(dtype=np.float64)) + row.max() - row[token])
        for row, token in zip(logits, tokens, strict=True)
    ]
    return {"loss": sum(losses), "token_count": len(losses), "cut_tokens": cut_tokens}
