"""Factorisations and solvers, which IREE lacks. Each is a loop over whole matrices, in float64."""
