"""Runs the builds and races of a nightly run, on this machine or on a Dask cluster."""
