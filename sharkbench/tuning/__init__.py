"""`tune`: the search for faster settings on one CPU."""
