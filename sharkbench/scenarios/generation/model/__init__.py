"""Models that generate tokens: their sizes, their prompts, and one decode step over the caller's KV cache."""
