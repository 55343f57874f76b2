"""Folders that show a failure without sharkbench."""
