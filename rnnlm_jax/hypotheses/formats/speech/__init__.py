"""Recognisers' N-best lists, which are folders of files keyed by utterance."""
