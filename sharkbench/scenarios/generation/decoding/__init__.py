"""Generates tokens with numpy alone: greedy decoding and beam search, over any Decoder."""
