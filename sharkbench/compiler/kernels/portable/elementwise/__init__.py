"""Elementwise functions that IREE lacks or gets wrong. Each is scalar code, in the type of its operands."""
