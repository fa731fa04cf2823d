"""Tuning feature weights by minimum risk training or by downhill simplex."""
