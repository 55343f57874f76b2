"""The history of nightly runs: a database, and beside it the files that later races need."""
