"""Translating new text with a finished experiment's system."""
