"""Tuning feature weights by downhill simplex."""
