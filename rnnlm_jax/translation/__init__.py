"""The first pass: a phrase-based translator, from parallel text to word graphs."""
