"""A module for each format of word graph."""
