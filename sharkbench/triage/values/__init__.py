"""Runs Programs and captured graphs in PyTorch, value by value. All of this lives in workers."""
