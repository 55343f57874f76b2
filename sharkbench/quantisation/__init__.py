"""Quantises a PyTorch model's matrices to 4 to 6 bits, before it is captured."""
