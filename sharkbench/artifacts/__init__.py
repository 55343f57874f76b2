"""From a Program and a Golden to an Artifact's folder."""
