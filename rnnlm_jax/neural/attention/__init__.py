"""The network that also reads a source sentence: its layers, its scoring programs, and beam search."""
