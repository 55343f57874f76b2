"""Users' text and audio to arrays, and tokens to text, with an Artifact's own tokenizer. Imports no PyTorch.

Some of Transformers' processors need it, so this calls `tokenizers` and Jinja itself, and computes audio features.
"""
