"""One Case on its way through the cache: what it is built from, and the steps that make its files."""
