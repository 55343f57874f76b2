"""The content-addressed cache, and the tanks that it shares its builds with."""
