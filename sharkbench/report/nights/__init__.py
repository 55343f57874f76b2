"""Views of nightly runs. Each takes the Reviews of one night, the latest last."""
