"""The user's own torch module, from FILE.py:FUNCTION or from the caller."""
