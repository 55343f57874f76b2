"""Users' text and audio to arrays, and tokens to text, with an Artifact's own tokenizer. Imports no PyTorch."""
