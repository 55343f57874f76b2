"""A GGUF file as a source. Its metadata is written out as a Transformers checkpoint, and its weights stay in place.

Transformers' own reader silently drops rotary scaling, some head sizes and some tokenizers' rules, so it is not used.
"""
