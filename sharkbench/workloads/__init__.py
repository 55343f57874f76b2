"""A Workload: torch modules with example inputs, and what can be done to them."""
