"""The public nouns. They need only numpy."""
