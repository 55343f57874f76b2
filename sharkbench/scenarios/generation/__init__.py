"""Generation: a prefill, and then one decode step for each token, over a KV cache."""
