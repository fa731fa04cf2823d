"""Reranking a decoder's output: N-best lists, word graphs, features and the tuning of their weights."""
