"""The nouns that every layer shares. Needs only numpy."""
