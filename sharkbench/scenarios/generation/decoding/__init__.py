"""Generates tokens with numpy alone: greedy decoding, sampling and beam search, over any Decoder."""
