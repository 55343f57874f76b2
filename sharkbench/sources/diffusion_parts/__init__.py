"""The parts of a Diffusers pipeline, as Workloads."""
