"""`profile`: where an Artifact's time goes."""
