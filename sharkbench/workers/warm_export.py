"""Importing this exports an empty model, so that a fork server pays once for what a first torch.export sets up."""

import torch

# Meta tensors start no thread pool and draw no random numbers.
with torch.device("meta"):
    torch.export.export(torch.nn.Linear(2, 2), (torch.empty(2, 2),)).run_decompositions()
