"""The work of `fuzz`: runs random programs, and turns their failures into findings."""
