"""Adding models' scores to a decoder's output, and reranking it."""
