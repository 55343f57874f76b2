"""Views of Results."""
