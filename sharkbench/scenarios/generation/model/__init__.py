"""Models that generate tokens: their prompts, Transformers' own loop, and one step with a cache of the caller's."""
