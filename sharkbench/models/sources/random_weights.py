"""Makes a randomly initialised model behave like a trained one, as far as checking and timing care."""

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from sharkbench.core.signature import Arrays

CALIBRATION_BATCH = 4


def calibrate_batch_norms(model: torch.nn.Module, inputs: Arrays) -> None:
    """Untrained statistics let the signal die away: to denormals, which are slow, or to zeros, which prove nothing."""
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
    if not norms:
        return
    model.eval()
    for norm in norms:
        norm.reset_parameters()
        norm.momentum = 1.0
        norm.train()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The sums must round alike in every process.
    try:
        with torch.no_grad():
            model(**{name: torch.from_numpy(array) for name, array in inputs.items()})
    finally:
        torch.set_num_threads(threads)
        model.eval()
