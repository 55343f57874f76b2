"""How far one language model's next tokens are from another's."""

import numpy as np

from sharkbench.core.result import QuantisationLoss


class Divergence:
    """Takes one token at a time, so that no more than a row of logits is held."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, ...]] = []

    def add(self, logits: np.ndarray, reference: np.ndarray, token: int) -> None:
        own, wanted = _log_softmax(logits), _log_softmax(reference)
        possible = wanted > -np.inf
        divergence = np.exp(wanted[possible]) @ (wanted[possible] - own[possible])
        self._rows.append((divergence, own.argmax() == wanted.argmax(), -own[token], -wanted[token]))

    def loss(self, is_text: bool) -> QuantisationLoss:
        """A perplexity means something only on a real text."""
        divergence, agreement, *losses = np.mean(self._rows, axis=0).tolist()
        perplexities = np.exp(losses).tolist() if is_text else (None, None)
        return QuantisationLoss(agreement, len(self._rows), max(divergence, 0), *perplexities)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float32) - logits.max()
    return shifted - np.float32(np.log(np.exp(shifted).sum(dtype=np.float64)))
