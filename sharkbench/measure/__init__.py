"""The numerical check, timing and statistics."""
