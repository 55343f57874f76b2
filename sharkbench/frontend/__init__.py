"""From a Workload to a Program: capture, rewrites and import to MLIR."""
