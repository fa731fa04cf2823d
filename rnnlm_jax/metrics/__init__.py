"""Scoring translations: statistics for each sentence, corpus scores, and significance."""
