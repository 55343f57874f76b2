"""From a failure to a bug report: the release that brought it, the smallest program, and the first wrong layer."""
