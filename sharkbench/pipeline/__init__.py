"""Takes Cases through the stages, in workers, through the store."""
