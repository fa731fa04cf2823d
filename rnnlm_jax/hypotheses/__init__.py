"""A decoder's output: N-best lists, word graphs and feature weights."""
