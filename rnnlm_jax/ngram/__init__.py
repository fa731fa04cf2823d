"""N-gram models: counting, smoothing, look-up and ARPA files."""
